from search import engine
from search.models import Branch, ExchangeState, Idea, RunState
from tests.support.kernels import kernel
from tests.support.model import ideas_reply
from tests.support.pages import Page, text_of, url
from tests.support.runs import admitted_run, drive


def act(web, route, *args, **typed):
    return web.post(url(route, *args), typed)


def test_pause_resume_and_cancel_move_the_run_and_a_conflict_is_explained(web):
    run = admitted_run()
    for route, state in (
        ("pause", RunState.PAUSED),
        ("resume", RunState.RUNNING),
        ("cancel", RunState.CANCELLED),
    ):
        assert act(web, route, run.pk).status_code == 200
        run.refresh_from_db()
        assert run.state == state
    refusal = act(web, "pause", run.pk)
    assert (refusal.status_code, "has been cancelled" in refusal.json()["message"]) == (409, True)


def test_an_idea_goes_under_the_root_a_kernel_or_an_ideas_fastest_kernel(web, run, owner):
    for node, parent in (("root", None), (f"b{run.best_id}", run.best), (f"i{run.best.idea_id}", run.best)):
        added = act(web, "add_idea", run.pk, node, text="Tile it.", category="memory").json()["node"]
        idea = Idea.objects.get(pk=added[1:])
        assert (idea.parent, idea.text, idea.category, idea.author) == (parent, "Tile it.", "memory", owner)


def test_bad_steering_is_refused_with_its_cause(web, run):
    best = f"b{run.best_id}"
    for route, node, typed, words in (
        ("add_idea", best, {"text": " "}, "An idea has 1 to"),
        ("add_idea", best, {"text": "a\0b"}, "NUL"),
        ("pin", "root", {}, "Choose an idea or a kernel"),
        ("attach", best, {"bank_kernel": "x"}, "attached to an idea"),
        ("search_on", best, {"rounds": "two"}, "whole number"),
        ("search_on", best, {"rounds": "0"}, "at least one round"),
        ("search_on", best, {"rounds": "99999"}, "1000"),
    ):
        refusal = act(web, route, run.pk, node, **typed)
        assert (refusal.status_code, words in refusal.json()["message"]) == (422, True), words


def test_pinning_and_pruning_can_be_undone(web, run):
    for route, flag in (("pin", "pinned"), ("prune", "pruned")):
        for typed, expected in (({}, True), ({"undo": "1"}, False)):
            act(web, route, run.pk, f"b{run.best_id}", **typed)
            assert getattr(Branch.objects.get(pk=run.best_id), flag) is expected


def test_searching_on_seeds_the_next_round_with_that_kernel(web, run):
    slowest = run.branches.filter(status="ok").latest("time_ms")
    act(web, "search_on", run.pk, f"b{slowest.pk}", rounds="1")
    assert list(drive(run).rounds.get(number=3).seeds.all()) == [slowest]


def test_an_edit_starts_from_the_kernels_source_and_is_judged_as_its_child(web, run):
    path = url("write_kernel", run.pk, f"b{run.best_id}")
    assert web.get(path).context["form"]["source"].value() == run.best.kernel.source
    assert "Paste the source" in text_of(web.post(path, {"source": " "}))
    response = web.post(path, {"source": kernel(0.3).replace("\n", "\r\n")})
    best = drive(run).best
    assert (best.parent, best.kernel.source) == (run.best, kernel(0.3))
    assert response.url == f"{url('run', run.pk)}?node=b{best.pk}"


def test_answering_a_prompt_leads_to_the_next_one(web):
    run = admitted_run()
    first = engine.open_prompts(run).get()
    response = act(
        web, "answer", first.pk, reply=ideas_reply(2, 1), model="me", tokens_in="7", tokens_out="3"
    )
    first.refresh_from_db()
    assert (first.state, first.model, first.tokens_in, first.tokens_estimated) == (
        ExchangeState.USED,
        "me",
        7,
        False,
    )
    following = engine.open_prompts(run).first()
    assert response["HX-Redirect"] == f"{url('prompt', following.pk)}?after={first.pk}"
    assert web.get(response["HX-Redirect"]).context["writer"] == "me"


def test_an_unusable_reply_comes_back_to_be_mended_until_no_try_is_left(web):
    run = admitted_run()
    act(web, "answer", engine.open_prompts(run).get().pk, reply=ideas_reply(2, 1))
    exchange = engine.open_prompts(run).first()
    page = web.get(act(web, "answer", exchange.pk, reply="I would rather not.")["HX-Redirect"])
    assert page.context["exchange"].branch == exchange.branch
    assert "so it is asked for again" in text_of(page)
    assert "I would rather not.</textarea>" in page.content.decode()
    while page.context["unusable"]:
        page = web.get(act(web, "answer", page.context["exchange"].pk, reply="No.")["HX-Redirect"])
    assert "asked for again" not in text_of(page)
    assert ("div", {"class": "notice bad"}) in Page(page).tags


def test_a_reply_can_be_given_its_cost(web):
    exchange = engine.open_prompts(admitted_run()).get()
    for cost, status in (("much", 422), ("nan", 422), ("0.25", 200)):
        assert act(web, "answer", exchange.pk, reply=ideas_reply(2, 1), cost_usd=cost).status_code == status
    exchange.refresh_from_db()
    assert exchange.cost_usd == 0.25


def test_a_claimed_prompt_is_answered_only_once_it_is_released(web):
    claimed = engine.claim_prompt(run=admitted_run(), by="robot")
    assert "robot claimed this prompt" in text_of(web.get(url("prompt", claimed.pk)))
    assert act(web, "answer", claimed.pk, reply=ideas_reply(2, 1)).status_code == 409
    act(web, "release", claimed.pk)
    assert act(web, "answer", claimed.pk, reply=ideas_reply(2, 1)).status_code == 200
