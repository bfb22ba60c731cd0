"""Wrote format1/: `python -m tests.stored.make_format1`.

Once a release is out, its files must never be made again: they stand for its users' data. A release that
changes what is stored adds a folder of its own. The replies and verdicts in them are scripted.
"""

import json
import lzma
import os
import tempfile
from pathlib import Path

import django
from django.conf import global_settings, settings

FOLDER = Path(__file__).parent / "format1"
PASSWORD = "stored in format one"


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    settings.PASSWORD_HASHERS = global_settings.PASSWORD_HASHERS
    from kernelweb.database import backups, migrating
    from search import evidence
    from tests.stored.contents import contents

    migrating.migrate()
    run, token = _fill()
    (FOLDER / "softmax.run.jsonl.xz").write_bytes(b"".join(evidence.export_run(run)))
    with tempfile.TemporaryDirectory() as folder:
        backups.back_up(path := Path(folder, "copy"))
        (FOLDER / "kernelweb.sqlite3.xz").write_bytes(lzma.compress(path.read_bytes()))
    (FOLDER / "contents.json.xz").write_bytes(lzma.compress(json.dumps(contents()).encode()))
    facts = {"run": run.pk, "user": "ada", "password": PASSWORD, "token": token}
    (FOLDER / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")


def _fill():
    """Rows in every table of ours. Returns the run that has most, and a token's secret."""
    from search import accounts, engine, evidence, review
    from search.accounts.attempts import take_attempt
    from search.engine.runners import register
    from search.library import builtin_sources
    from search.models import RunSettings
    from tests.support import elsewhere, kernels, runs
    from tests.support.runner import ScriptedRunner

    ada = accounts.create_user("ada", list(accounts.Role), PASSWORD)
    take_attempt("nobody", "127.0.0.1")
    register("scripted", ScriptedRunner().environment, stopped=True)
    operator = engine.add_operator("própio softmax", builtin_sources()["softmax"] + "# naïve ✓\n", user=ada)
    run = runs.finished_run(operator, user=ada, overrides={"dim": "1024"})
    engine.submit_kernel(run, kernels.kernel(0.4), parent=run.best, text="Unroll by four.", user=ada)
    engine.add_idea(run, "Keep the row in registers.", parent=run.best, category="memory", user=ada)
    run = runs.drive(run)
    engine.pin(run.best)
    review.comment(run.best, user=ada, text="Read it through — fine.")
    review.approve(run.best, user=ada, reason="The fastest.")
    review.try_shapes(run.best, [{"dim": "512"}], user=ada)
    runs.run_jobs()
    review.approve_shapes(run.best, user=ada, reason="This size too.")

    arms = [
        evidence.Arm(name="branching"),
        evidence.Arm(name="sequential", changes={"strategy": "sequential"}),
    ]
    narrow = RunSettings(**runs.SMALL | {"rounds": 1, "ideas": 1, "branches": 1})
    evidence.launch_experiment("Two strategies", [operator], arms, narrow, repeats=1, user=ada)
    banked = runs.finished_run(proposer="bank", rounds=1, ideas=1)
    evidence.import_run(elsewhere.file_of(elsewhere.foreign_lines(banked)), user=ada)
    runs.admitted_run(operator)
    runs.answer_prompts()
    runs.answer_prompts()  # so this one is left with jobs out
    return runs.Run.objects.get(pk=run.pk), accounts.create_token(ada, "stored")[1]


if __name__ == "__main__":
    main()
