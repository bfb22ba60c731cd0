import json

from gpu_runner import batch, cli
from gpu_runner.contracts import Job, JobResult, OperatorSpec
from gpu_runner.messages import read_file, write_file
from search.library import builtin_sources
from tests.support.runner import ScriptedRunner


def test_a_batch_answers_each_job_once_and_reports_the_files_that_it_cannot_read(
    tmp_path, monkeypatch, capsys
):
    runner = ScriptedRunner()
    monkeypatch.setattr(batch, "Runner", lambda target: runner)
    operator = OperatorSpec(name="softmax", source=builtin_sources()["softmax"])
    write_file(tmp_path / "2.job.json", Job(id="a", attempt="t", target="cpu", operator=operator))
    (tmp_path / "1.job.json").write_text('{"version": 99}')
    (tmp_path / "._2.job.json").write_bytes(b"\0\5\26\7")  # what macOS adds to a copy

    for _ in range(2):
        assert cli.main(["batch", str(tmp_path), "--out", str(tmp_path / "new" / "out"), "--json"]) == 1
        assert [json.loads(line)["status"] for line in capsys.readouterr().out.splitlines()] == [
            "invalid",
            "ok",
        ]

    result = read_file(tmp_path / "new" / "out" / "2.result.json", JobResult)
    assert (result.job_id, result.attempt, len(runner.jobs)) == ("a", "t", 1)


def test_a_folder_that_is_not_there_is_a_wrong_call(tmp_path):
    assert cli.main(["batch", str(tmp_path / "missing"), "--out", str(tmp_path)]) == 2
