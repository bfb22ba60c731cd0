import re

import pytest
from playwright.sync_api import expect

from search import engine
from search.views import nodes
from tests.browser.tree import click_node, open_tree, shown, until
from tests.support.pages import url
from tests.support.runs import admitted_run, answer_prompts, drive, finished_run, run_jobs


@pytest.fixture
def run(page):
    return finished_run(rounds=3, ideas=3, seeds=1)


def wait_until_it_shows(page, run):
    expected = {node["id"]: node.get("label") for node in nodes.snapshot(run)["nodes"]}
    page.wait_for_function(
        """(expected) => Object.entries(expected).every(([id, label]) => {
          const node = view.model.nodes.get(id);
          return view.layout.boxOf.has(node) && (node.label ?? null) === label;
        })""",
        arg=expected,
    )
    assert shown(page) == {nodes.ROOT, *expected}


def test_the_tree_grows_live_and_catches_up_after_the_server_was_killed(page, server):
    run = admitted_run()
    open_tree(page, run, "?fold=no")
    expect(page.get_by_text("Waiting for the first ideas")).to_be_visible()
    answer_prompts()
    wait_until_it_shows(page, run)
    page.evaluate("window.notReloaded = true")

    server.kill()
    try:
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        run = drive(run)
    finally:
        server.start()
    wait_until_it_shows(page, run)
    expect(page.locator("#run-state")).to_have_text("finished")
    expect(page.locator("#best")).to_contain_text(f"{run.best.speedup:.2f}×")
    expect(page.get_by_text("The connection is lost")).to_be_hidden()
    assert page.evaluate("window.notReloaded")


def test_rounds_are_columns_no_nodes_overlap_and_the_winning_line_is_painted(page, run):
    open_tree(page, run, "?fold=no")
    boxes = page.evaluate(
        "() => [...view.layout.boxOf.values()].map((b) => [b.node.round, b.x, b.y, b.width, b.height])"
    )
    for index, (round_a, x_a, y_a, width_a, height_a) in enumerate(boxes):
        for round_b, x_b, y_b, _, height_b in boxes[:index] + boxes[index + 1 :]:
            assert round_a >= round_b or x_a + width_a < x_b
            assert x_a != x_b or abs(y_a - y_b) >= (height_a + height_b) / 2
    until(
        page,
        """{
          const { x, y } = view.layout.boxOf.get(view.model.best), { camera } = view;
          const [left, top] = [Math.round(camera.x), Math.round(camera.y) + 0.5];
          const at = [left + (x - 5) * camera.scale, top + y * camera.scale];
          const [red, , blue] = view.context.getImageData(...at, 1, 1).data;
          return blue - red > 60;
        }""",
    )


def test_dead_ends_are_folded_until_a_search_or_a_link_reaches_into_them(page, run):
    open_tree(page, run)
    hidden = [branch for branch in run.branches.all() if f"b{branch.pk}" not in shown(page)]
    assert hidden and run.best not in hidden
    assert not any(branch.ideas.exists() for branch in hidden)
    page.keyboard.press("/")
    page.keyboard.type(f"#{hidden[0].number}")
    expect(page.locator("#matches")).to_have_text("1 kernel")
    assert f"b{hidden[0].pk}" in shown(page)
    page.keyboard.press("Enter")
    expect(page.locator("#inspector h2")).to_have_text(f"Kernel {hidden[0].number}")

    open_tree(page, run, f"?node=b{hidden[-1].pk}")
    expect(page.locator("#inspector h2")).to_have_text(f"Kernel {hidden[-1].number}")
    assert f"b{hidden[-1].pk}" in shown(page)


def test_the_selection_follows_the_mouse_and_the_keyboard_and_stays_in_the_address(page, run):
    open_tree(page, run)
    title = page.locator("#inspector h2")
    click_node(page, f"b{run.best_id}")
    expect(title).to_have_text(f"Kernel {run.best.number}")
    expect(page).to_have_url(re.compile(f"node=b{run.best_id}$"))
    page.get_by_role("tab", name="Diff").click()
    expect(page.locator(".diff .added")).to_contain_text("script")

    page.locator("#tree").press("ArrowLeft")
    expect(page).not_to_have_url(re.compile(f"node=b{run.best_id}$"))
    page.locator("#tree").press("ArrowRight")
    expect(title).to_have_text(f"Kernel {run.best.number}")
    page.keyboard.press("2")
    expect(page.locator("tr[aria-current]")).to_contain_text(f"#{run.best.number} ")
    expect(title).to_have_text(f"Kernel {run.best.number}")
    page.keyboard.press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()


def test_the_arrows_walk_the_tree_without_a_click_on_it_first(page, run):
    open_tree(page, run)
    page.keyboard.press("w")
    page.keyboard.press("ArrowLeft")
    assert page.evaluate("() => view.selected === view.model.best.up")


def test_a_double_click_folds_only_the_node_that_it_hits(page, run):
    open_tree(page, run, f"?node=i{run.best.idea_id}")
    before = shown(page)
    page.locator("#tree").dblclick(position={"x": 3, "y": 3})
    assert shown(page) == before
    click_node(page, f"i{run.best.idea_id}", click_count=2)
    assert f"b{run.best_id}" in before - shown(page)


def test_an_idea_without_spaces_fills_its_lines(page):
    run = admitted_run()
    idea = engine.add_idea(run, "abcdefghij" * 30)
    open_tree(page, run, f"?node=i{idea.pk}")
    until(page, "view.selected?.lines")
    lines = page.evaluate("() => view.selected.lines")
    assert (len(lines), lines[-1][-1]) == (3, "…")
    assert idea.text.startswith("".join(lines)[:-1])


def test_dragging_pans_and_the_controls_zoom(page, run):
    open_tree(page, run)
    x, scale = page.evaluate("() => [view.camera.x, view.camera.scale]")
    page.mouse.move(600, 500)
    page.mouse.down()
    page.mouse.move(480, 500, steps=3)
    page.mouse.up()
    assert page.evaluate("() => view.camera.x") == pytest.approx(x - 120)
    expect(page.locator("#inspector")).to_be_hidden()
    page.get_by_role("button", name="Zoom in").click()
    assert page.evaluate("() => view.camera.scale") > scale
    expect(page.locator("#minimap")).to_be_visible()
    page.keyboard.press("f")
    expect(page.locator("#minimap")).to_be_hidden()


def test_the_tree_and_the_table_agree_on_every_filter(page, run, client, django_user_model):
    engine.pin(run.best)
    engine.add_idea(run, "Try another design.")
    client.force_login(django_user_model.objects.get())
    open_tree(page, run)
    for show, words in [
        *((show, "") for show in ("faster", "confirmed", "failed", "pending", "pinned")),
        ("", "D2x round"),
    ]:
        page.get_by_label("Which kernels").select_option(show)
        page.get_by_role("searchbox").fill(words)
        in_tree = page.evaluate("() => [...view.model.matches].map((node) => node.number).filter(Boolean)")
        in_table = client.get(url("run_table", run.pk), {"show": show, "q": words}).context["page"]
        assert sorted(in_tree) == sorted(branch.number for branch in in_table) != []


def test_the_table_and_the_charts_are_live(page):
    run = admitted_run()
    page.goto(url("run_progress", run.pk))
    expect(page.get_by_text("No kernel is confirmed yet")).to_be_visible()
    answer_prompts()
    answer_prompts()
    while run_jobs() and not run.branches.filter(confirmed=True):
        answer_prompts()
    expect(page.locator(".chart canvas")).to_have_count(3)
    page.get_by_role("link", name="Table").click()
    page.get_by_role("link", name="Kernel", exact=True).click()
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Kernel")
    run = drive(run)
    expect(page.locator("#branches tbody tr")).to_have_count(run.branch_count)
    expect(page.locator("#branches tbody tr").last).to_contain_text(f"#{run.branch_count}")


def test_the_table_keeps_its_selection_when_it_is_sorted_or_filtered(page, run):
    page.goto(url("run_table", run.pk))
    page.get_by_role("link", name=f"#{run.best.number}", exact=True).click()
    page.get_by_role("link", name="Time", exact=True).click()
    expect(page).to_have_url(re.compile(f"sort=time.*node=b{run.best_id}|node=b{run.best_id}.*sort=time"))
    page.get_by_label("Which kernels").select_option("confirmed")
    expect(page).to_have_url(re.compile(f"show=confirmed.*node=b{run.best_id}"))
