import json

import pytest
from django.db import transaction

from kernelweb.commands import UsageError
from search import engine
from search.library import builtin_sources
from search.models import Experiment, Run
from tests.support import runs
from tests.support.commands import kernelweb
from tests.support.kernels import kernel
from tests.support.known_run import known_run

pytestmark = pytest.mark.django_db

ARMS = ("--arm", "wide", "ideas=3", "use_bank=false", "--arm", "chain", "strategy=sequential")


def test_a_run_is_carried_to_another_installation_where_its_operator_needs_a_permit(tmp_path):
    with transaction.atomic():
        run = runs.finished_run(engine.add_operator("mine", builtin_sources()["softmax"]), rounds=1)
        speedup = run.best.speedup
        (written,) = kernelweb("run", "export", run.pk, "--out", tmp_path, "--json").lines
        transaction.set_rollback(True)
    assert "permit" in kernelweb("run", "import", written["file"]).out
    (listed,) = kernelweb("run", "list", "--json").lines
    assert (listed["uid"], listed["provenance"], listed["best_speedup"]) == (
        str(run.uid),
        "imported",
        speedup,
    )
    assert kernelweb("run", "import", written["file"]).status == 1
    assert "class Model" in kernelweb("operator", "show", listed["operator_id"]).out
    kernelweb("operator", "permit", listed["operator_id"])
    assert Run.objects.get().operator.permitted


def test_a_table_prints_no_escape_code_that_a_model_or_a_file_chose():
    run = known_run()
    run.exchanges.update(model="\x1b[2Jbad\nname")
    shown = kernelweb("run", "yield", run.pk).out
    assert "\x1b" not in shown and "[2Jbad name" in shown and "memory access" in shown


def test_training_data_is_written_with_its_filters(tmp_path):
    known_run()
    path = tmp_path / "new" / "pairs.jsonl"
    kernelweb("training-data", "--format", "pairs", "--min-speedup", 1.5, "--out", path)
    assert [json.loads(line)["chosen_outcome"]["speedup"] for line in path.read_text().splitlines()] == [2]
    with pytest.raises(UsageError, match="min_speedup"):
        kernelweb("training-data", "--min-speedup", "nan")


@pytest.mark.django_db(transaction=True)
def test_an_experiment_is_launched_with_its_arms_settings_and_shown():
    shared = ("--proposer", "agent", "--transport", "files", "--rounds", 2, "--repeats", 2, "--no-wait")
    assert kernelweb("experiment", "launch", "trial", "softmax", *ARMS, *shared).status == 0
    members = Experiment.objects.get().members.order_by("pk")
    settings = [(each.arm, each.run.settings.ideas, each.run.settings.use_bank) for each in members]
    assert settings == [("wide", 3, False), ("chain", 4, True)] * 2
    number = kernelweb("experiment", "list", "--json").lines[0]["id"]
    kernelweb("experiment", "cancel", number)
    assert kernelweb("experiment", "show", number).out.count("2 of 2") == 2


@pytest.mark.django_db(transaction=True)
def test_an_arm_starts_from_the_kernel_in_the_file_that_it_names(tmp_path):
    (path := tmp_path / "mine.cpp").write_text(kernel(1))
    arms = ("--arm", "bank", "--arm", "mine", f"start_kernel={path}")
    kernelweb("experiment", "launch", "t", "softmax", *arms, "--transport", "files", "--repeats", 1)
    assert [run.settings.start_kernel for run in Run.objects.order_by("pk")] == ["", kernel(1)]


def test_an_experiments_estimate_launches_nothing():
    called = kernelweb(
        "experiment", "launch", "t", "softmax", *ARMS, "--proposer", "agent", "--estimate", "--json"
    )
    assert called.lines[0]["calls"] > 0 and not Run.objects.exists()
