"""Launching, steering, reviewing and the rest, as a person does them."""

import re

from playwright.sync_api import expect

from search import engine
from search.accounts import owner
from search.library import builtin_sources
from search.models import Idea, Run
from tests.browser.tree import open_tree, until
from tests.support.elsewhere import file_of, foreign_lines
from tests.support.kernels import kernel
from tests.support.pages import url
from tests.support.runs import admitted_run, drive, finished_run, run_jobs


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_message(page, words):
    expect(page.locator("#toasts")).to_contain_text(words)


def test_the_launch_form_follows_the_operator_the_proposer_and_the_presets(page):
    page.goto(url("launch"))
    expect(page.get_by_label("Models for kernels")).to_be_hidden()
    page.get_by_label("Operator").select_option(label="attention")
    page.get_by_label("heads").fill("two")
    expect(page.get_by_text("The bank has no cpu kernel")).to_be_visible()
    page.get_by_label("An agent, or you").check()
    page.get_by_label("Sequential").check()
    expect(page.get_by_label("Ideas a round")).to_be_hidden()
    page.get_by_label("Branching").check()
    expect(page.get_by_label("Ideas a round")).to_be_visible()
    press(page, "Thorough")
    press(page, "Launch")
    expect(page.get_by_label("heads")).to_have_accessible_description(
        re.compile("must be set to a Python literal")
    )
    page.get_by_label("heads").fill("2")
    expect(page.locator("#estimate")).to_contain_text("Sent to whoever answers the prompts")
    page.get_by_role("button", name="Launch").dblclick()
    expect(page.locator("#run-state")).to_have_text("admitting")
    settings = Run.objects.get().settings
    assert (settings.overrides, settings.ideas, settings.rounds) == ({"heads": "2"}, 8, 8)


def test_the_operator_chosen_last_is_the_one_launched(page):
    page.goto(url("launch"))
    page.get_by_label("Operator").select_option(label="attention")
    expect(page.get_by_text("The bank has no cpu kernel")).to_be_visible()
    page.get_by_label("Operator").select_option(label="layernorm")
    press(page, "Launch")
    expect(page.locator("#run-state")).to_be_visible()
    assert Run.objects.get().operator.name == "layernorm"


def test_after_going_back_the_launch_forms_sizes_are_those_of_the_chosen_operator(page):
    page.goto(url("launch"))
    page.get_by_label("Operator").select_option(label="attention")
    page.get_by_role("link", name="Add an operator").click()
    page.go_back()
    expect(page.get_by_label("heads")).to_be_visible()


def test_a_person_answers_a_prompt_then_pauses_resumes_cancels_and_clones_the_run(page):
    run = admitted_run()
    page.goto(url("run", run.pk))
    page.get_by_role("link", name="Answer in the browser").click()
    page.get_by_role("link", name="Ideas for round 1").click()
    page.get_by_label("Reply").fill("1. Keep the row in registers.\n2. Vectorise the loads and stores.")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", name="Code for kernel 1")).to_be_visible()

    page.goto(url("run_details", run.pk))
    for button, state in (("Pause", "paused"), ("Resume", "running"), ("Cancel the run", "cancelled")):
        if state == "cancelled":
            page.get_by_label("More actions").click()
        press(page, button)
        expect(page.locator("#run-state")).to_have_text(state)
    page.get_by_label("More actions").click()
    page.get_by_role("link", name="Clone").click()
    press(page, "Launch")
    expect(page.locator("#run-state")).to_be_visible()
    assert run.clones.get().settings == run.settings


def test_steering_from_the_inspector_keeps_what_is_typed_while_the_run_moves(page):
    run = finished_run(rounds=1)
    best, panel = run.best, page.locator("#inspector")
    open_tree(page, run, f"?node=b{best.pk}")
    panel.get_by_text("Add an idea under this").click()
    page.get_by_label("Your idea").fill("Keep <b>two</b> rows in flight.")
    engine.pin(best)
    expect(panel.get_by_role("button", name="Unpin")).to_be_visible()
    press(page, "Add the idea")
    expect(panel.locator("p").first).to_have_text("Keep <b>two</b> rows in flight.")
    idea = Idea.objects.get(parent=best)
    until(page, f"view.selected?.id === 'i{idea.pk}'")

    panel.get_by_text("Attach a bank kernel").click()
    page.locator("#attach select").select_option(label="softmax: vector_exp")
    press(page, "Attach")
    expect(panel).to_contain_text("a bank kernel is attached")
    drive(run)
    panel.get_by_text("Search on from here").click()
    press(page, "Search on")
    expect(page.locator("#run-state")).to_have_text("running")
    press(page, "Prune")
    until(page, "view.selected.pruned")
    press(page, "Pin")
    expect_message(page, "can be pinned")

    open_tree(page, run, f"?node=b{best.pk}")
    panel.get_by_role("link", name="Edit").click()
    page.get_by_label("Source").fill(kernel(0.25))
    press(page, "Have it judged")
    expect(panel).to_contain_text(f"revises {best}")
    run_jobs()
    expect(panel).to_contain_text("8.00×")


def test_a_reviewer_comments_measures_rejects_approves_adds_shapes_and_revokes(page):
    run = finished_run()
    state, reason = page.locator("#state"), page.get_by_label("Reason", exact=True)
    page.goto(url("reviews"))
    page.locator("#waiting").get_by_role("link").click()
    page.get_by_label("Comment").fill("What about the tail?")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#activity")).to_contain_text("What about the tail?")
    expect(page.get_by_label("Comment")).to_be_empty()

    press(page, "Reject")
    expect_message(page, "The reason is empty.")
    expect(reason).to_be_focused()
    expect(reason).to_have_attribute("aria-invalid", "true")
    reason.fill("Too noisy.")
    reason.press("Control+Enter")  # decides nothing, as the list of decisions below shows
    press(page, "Reject")
    expect(state).to_have_text("rejected")
    press(page, "Measure again")
    expect(page.get_by_text("being measured")).to_be_visible()
    reason.fill("Steady now.")
    run_jobs()
    expect(page.get_by_text("being measured")).to_be_hidden()
    press(page, "Approve")
    expect(state).to_have_text("approved")

    page.get_by_label("Further sizes").fill("dim=128\ndim=256")
    press(page, "Tune and confirm")
    expect(page.locator("#shapes tbody tr")).to_have_count(2)
    run_jobs()
    expect(page.locator("#shapes").get_by_text("waiting for review")).to_have_count(2)
    page.get_by_label("Reason for a decision on shapes").fill("Both pass.")
    press(page, "Approve those that passed")
    expect(page.locator("#ship")).to_contain_text("3 approved shapes")

    reason.fill("Superseded.")
    page.locator("#revoke").click()
    expect(state).to_have_text("revoked")
    expect(page.locator("#ship")).to_have_count(0)
    assert [each.reason for each in run.best.approvals.filter(shape=None).order_by("pk")] == [
        "Too noisy.",
        "Steady now.",
        "Superseded.",
    ]

    page.get_by_role("link", name="Compare").click()
    page.get_by_label("with", exact=True).select_option(str(run.branches.earliest("pk").pk))
    expect(page.get_by_role("link", name="Kernel 1", exact=True)).to_be_visible()
    expect(page.locator(".diff .removed")).to_contain_text("script")


def test_an_uploaded_operator_is_admitted_and_an_experiment_on_it_is_drawn(page):
    page.goto(url("add_operator"))
    file = {"name": "mine.py", "mimeType": "text/x-python", "buffer": builtin_sources()["softmax"].encode()}
    page.get_by_label("Or upload a file").set_input_files(file)
    press(page, "Add and check it")
    expect(page.locator("#admissions")).to_contain_text("Waiting for a cpu runner")
    run_jobs()
    expect(page.locator("#admissions")).to_contain_text("the most to hope for is 8.00×")

    page.goto(url("launch_experiment"))
    page.get_by_label("mine", exact=True).check()
    page.get_by_label("An agent, or you").check()
    for label, value in (("Repeats", "2"), ("Rounds", "1"), ("Ideas a round", "2"), ("Name", "Two ways")):
        page.get_by_label(label, exact=True).fill(value)
    press(page, "Launch")
    expect(page.locator("#state")).to_have_text("running")
    drive(Run.objects.first())
    expect(page.locator("#state")).to_have_text("ended")
    expect(page.locator(".u-legend")).to_contain_text(re.compile(r"branching[1-9.]+×.*sequential[0-9.]+×"))


def test_training_data_downloads_and_a_run_file_imports(page):
    run = finished_run(rounds=1)
    page.goto(url("data"))
    with page.expect_download() as download:
        press(page, "Download")
    assert b'"messages"' in download.value.path().read_bytes()
    file = {"name": "run.xz", "mimeType": "application/x-xz", "buffer": file_of(foreign_lines(run)).read()}
    page.get_by_label("Run file").set_input_files(file)
    press(page, "Import")
    expect(page.get_by_text("An imported run.")).to_be_visible()


def test_the_owner_adds_a_user_who_logs_in_makes_a_token_and_sees_no_controls(page):
    page.goto(url("users"))
    page.get_by_label("Name").fill("ada")
    page.get_by_label("First password").fill("correct horse battery")
    press(page, "Add the user")
    expect(page.locator("#users")).to_contain_text("ada")
    page.get_by_label("Account of owner").click()
    press(page, "Log out")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()

    page.goto(url("account"))
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Password").fill("correct horse battery")
    press(page, "Log in")
    page.get_by_label("Name").fill("ci")
    press(page, "Make a token")
    expect(page.locator("#secret")).to_contain_text("kw_")
    expect(page.get_by_role("link", name="New run")).to_have_count(0)
    press(page, "Revoke")
    expect(page.locator("#tokens tr")).to_have_count(0)


def test_the_theme_is_remembered_and_no_page_is_wider_than_a_phone(page):
    run = finished_run()
    page.set_viewport_size({"width": 380, "height": 740})
    page.goto("/")
    light = page.evaluate("() => getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    pages = [url(name) for name in ("home", "launch", "operators")]
    pages += [
        url("run", run.pk),
        url("run_progress", run.pk),
        url("review", run.best_id),
        url("diff", run.best_id),
    ]
    for path in pages:
        page.goto(path)
        expect(page.locator("body")).not_to_have_css("background-color", light)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 380, path
    page.evaluate("() => localStorage.clear()")


def test_a_page_that_polls_says_so_while_it_cannot_reach_the_server(page):
    notice = page.get_by_text("The connection is lost")
    page.goto(url("runners"))
    page.route(page.url, lambda route: route.abort())
    expect(notice).to_be_visible()
    page.unroute(page.url)
    expect(notice).to_be_hidden()


def test_long_names_push_nothing_off_a_phone(page):
    name = "n" * 100
    run = finished_run(engine.add_operator(name, builtin_sources()["softmax"], user=owner()), rounds=1)
    page.set_viewport_size({"width": 380, "height": 740})
    pages = [url(route) for route in ("home", "reviews", "launch_experiment")]
    pages += [url("review", run.best_id), url("diff", run.best_id), url("prompt", run.best.exchange.pk)]
    pages += [url(route, run.pk) for route in ("budget", "run_table", "run")]
    for path in pages:
        page.goto(path)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 380, path
    page.get_by_label("More actions").click()
    expect(page.get_by_role("link", name="Clone")).to_be_in_viewport(ratio=1)
