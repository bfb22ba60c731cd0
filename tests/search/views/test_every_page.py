"""What holds on every page."""

import json
from collections import Counter

from django.db import connection
from django.test.utils import CaptureQueriesContext

from search import engine
from search.library import builtin_sources
from search.models import Run
from tests.support.kernels import fenced, kernel
from tests.support.model import scripted_reply
from tests.support.pages import Page, World, routes, url
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import finished_run, launch

MARKUP = '"><blink x="1">\'</textarea></script></pre><blink>'


def pages_of(web, world):
    """Every address that answers a GET with a page or with the tree."""
    nodes = ["root", f"i{world.branch.idea_id}"]
    paths = {route: world.path(route) for route in routes() if route not in ("login", "login_link")}
    paths |= {node[0]: url("node", world.run.pk, node) for node in nodes}
    paths["answered"] = url("prompt", world.branch.exchange.pk)
    answers = {name: web.get(path) for name, path in paths.items()}
    assert {answer.status_code for answer in answers.values()} == {200, 405}
    return {
        name: paths[name]
        for name, answer in answers.items()
        if answer.status_code == 200 and not answer.streaming
    }


def query_counts(web, world):
    counts = {}
    for name, path in pages_of(web, world).items():
        with CaptureQueriesContext(connection) as queries:
            web.get(path)
        counts[name] = len(queries)
    return counts


def test_no_pages_query_count_grows_with_the_run_or_with_the_number_of_runs(web, owner):
    small = World(finished_run(rounds=2, ideas=1, branches=2), owner)
    before = query_counts(web, small)
    large = World(finished_run(rounds=5, ideas=4, branches=3), owner)
    assert large.run.branch_count > 10 * small.run.branch_count
    assert {name: count for name, count in query_counts(web, large).items() if count > before[name]} == {}


def test_no_page_has_an_id_twice(web, owner):
    paths = pages_of(web, World(finished_run(), owner))
    paths["no bank"] = f"{url('launch')}?operator={engine.find_operator('attention').pk}"
    for path in paths.values():
        ids = Counter(attributes["id"] for _, attributes in Page(web.get(path)).tags if "id" in attributes)
        assert [name for name, count in ids.items() if count > 1] == [], path


def marked_up_reply(prompt):
    if "new idea" in prompt.rpartition("# Your task")[2]:
        ideas = json.loads(scripted_reply(prompt).partition("```json")[2].strip("`\n"))
        return json.dumps([idea | {"idea": f"{idea['idea']} {MARKUP}"} for idea in ideas])
    return f"{MARKUP}\n" + scripted_reply(prompt).replace("constexpr", f"// {MARKUP}\nconstexpr")


class MarkedUpRunner(ScriptedRunner):
    def judge(self, *arguments):
        return super().judge(*arguments).model_copy(update={"message": f"error: {MARKUP}"})


def test_text_from_models_and_people_stays_text(web, owner):
    operator = engine.add_operator('"><blink>', f"# {MARKUP}\n{builtin_sources()['softmax']}")
    run = finished_run(operator, MarkedUpRunner(), marked_up_reply, guidance=MARKUP, code_models=[MARKUP])
    Run.objects.update(name=MARKUP, reason=f"`{MARKUP}`")
    world = World(run, owner, name=MARKUP)
    shown_on = set()
    for name, path in pages_of(web, world).items():
        response = web.get(path, {"q": MARKUP} if name == "run" else {})
        if "html" in response["Content-Type"]:
            page = Page(response)
            assert "blink" not in [tag for tag, _ in page.tags], name
            shown_on |= {name} if "<blink>" in page.text else set()
    assert shown_on >= {
        "home",
        "run",
        "run_table",
        "run_story",
        "run_progress",
        "node",
        "i",
        "review",
        "answered",
    }


def test_no_page_has_an_inline_script_or_style_or_anything_from_another_host(web, owner, run):
    for name, path in pages_of(web, World(run, owner)).items():
        response = web.get(path)
        for tag, attributes in Page(response).tags if "html" in response["Content-Type"] else []:
            assert tag != "style" and "style" not in attributes, name
            assert tag != "script" or "src" in attributes or attributes["type"] == "application/json", name
            assert "//" not in (attributes.get("src") or attributes.get("href") or ""), name


def test_every_tab_opens_for_a_run_in_any_state(web):
    refused = finished_run("matmul", ScriptedRunner(admission_status="too_large"))
    failing = finished_run(
        reply=lambda prompt: fenced(kernel(status="crashed")), strategy="best-of-n", rounds=1
    )
    no_bank = finished_run(
        "attention", ScriptedRunner(L40S), proposer="bank", target="cuda", precision="bf16"
    )
    for run in (refused, failing, no_bank, launch("layernorm")):
        tabs = (
            "run",
            "tree_data",
            "run_table",
            "run_story",
            "run_progress",
            "run_prompts",
            "run_details",
            "budget",
        )
        paths = [url(tab, run.pk) for tab in tabs] + [
            url(page, run.pk, "root") for page in ("node", "write_kernel")
        ]
        for branch in run.branches.all()[:1]:
            paths += [url("review", branch.pk), url("diff", branch.pk), url("node", run.pk, f"b{branch.pk}")]
            paths += [
                f"{url('run_story', run.pk)}?of={branch.pk}",
                url("write_kernel", run.pk, f"b{branch.pk}"),
            ]
        for path in [*paths, url("operator", run.operator_id), url("home"), url("runners")]:
            assert web.get(path).status_code == 200, path


def test_junk_in_any_field_is_refused_or_ignored_and_never_breaks_a_page(web, owner, run):
    world = World(run, owner)
    names = """q sort show page of against run number clone operator from runs format min_speedup
        text category bank_kernel rounds reason result shape sizes reply model tokens_in source name kind"""
    for junk in ("\0", "9" * 30, "-1e999 ٣"):
        fields = dict.fromkeys(names.split(), junk)
        for route in sorted(routes().keys() - {"logout"}):
            assert web.get(world.path(route), fields).status_code < 500, route
            assert web.post(world.path(route), fields).status_code < 500, route
