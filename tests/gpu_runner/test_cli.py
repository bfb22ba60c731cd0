import json
import subprocess
import sys

import pytest

from gpu_runner.cli import main
from gpu_runner.contracts import Target
from tests.gpu_runner.kit import HERE, operator, portable_kernel

RELU = str(HERE / "operators" / "relu.py")
VERDICT_KEYS = {
    "status",
    "message",
    "stage",
    "device",
    "kernel_hash",
    "params",
    "classes_met",
    "flags",
    "time_ms",
}


def lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_evaluate_gives_one_verdict_for_each_file_however_it_was_saved(tmp_path, capsys):
    source = portable_kernel("relu", Target.CPU, ["x", "out"])
    noisy = tmp_path / "my operator (1).py"
    noisy.write_text(
        "# Licence\nprint('hello')\n" + operator("relu").source.replace("    ", "\t"),
        "utf-16",
        newline="\r\n",
    )
    files = {
        "clean.cpp": source.encode(),
        "from windows.cpp": ("/* Licence */\n" + source.replace("  ", "\t"))
        .replace("\n", "\r\n")
        .encode("utf-16"),
        "binary.cpp": b"\x7fELF\0\0\1\2\3\4\5\6\7",
        "wrong.cpp": portable_kernel("relu", Target.CPU, ["x", "out"], "copies_input").encode("utf-8-sig"),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert (
        main(["evaluate", str(noisy), *(str(tmp_path / name) for name in files), "--set", "rows=3", "--json"])
        == 1
    )
    verdicts = lines(capsys)
    assert [verdict["status"] for verdict in verdicts] == ["ok", "ok", "invalid", "wrong"]
    assert verdicts[0]["kernel_hash"] == verdicts[1]["kernel_hash"]
    assert all(verdict.keys() >= VERDICT_KEYS | {"baseline_ms", "speedup", "version"} for verdict in verdicts)
    assert "of 768 elements" in verdicts[3]["message"]


def test_evaluate_compares_two_kernels_in_words(tmp_path, capsys):
    for fault in ("slow", "honest"):
        (tmp_path / f"{fault}.cpp").write_text(portable_kernel("relu", Target.CPU, ["x", "out"], fault))
    assert (
        main(["evaluate", RELU, str(tmp_path / "honest.cpp"), "--against", str(tmp_path / "slow.cpp")]) == 0
    )
    assert "faster against incumbent" in capsys.readouterr().out


def test_compile_needs_no_gpu_and_no_memory_for_the_operator(tmp_path, capsys):
    (tmp_path / "relu.cu").write_text(portable_kernel("relu", Target.CUDA, ["x", "out"]))
    kernels = [str(tmp_path / "relu.cu"), str(HERE / "kernels" / "cluster_tensor_map.cu")]
    assert main(["compile", RELU, *kernels, "--arch", "sm_89", "--set", "rows=1000000000", "--json"]) == 1
    plain, hopper = lines(capsys)
    assert (plain["status"], plain["resources"][0]["spill_bytes"]) == ("ok", 0)
    assert (hopper["status"], "sm_90a" in hopper["message"]) == ("invalid", True)


def test_audit_judges_a_solution_at_the_sizes_that_were_set(capsys):
    files = [str(HERE / folder / "layernorm.py") for folder in ("operators", "solutions")]
    assert main(["audit", *files, "--target", "cpu", "--set", "columns=96", "--json"]) == 0
    assert lines(capsys)[0]["stage"] == "confirm"


def test_check_refuses_a_broken_file_with_status_1(tmp_path, capsys):
    (tmp_path / "broken.py").write_text("def f(:")
    assert main(["check", str(tmp_path / "broken.py"), "--json"]) == 1
    assert lines(capsys)[0]["status"] == "invalid"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check", "absent.py"], "cannot read absent.py"),
        (["check", RELU, "--set", "depth=1"], "unknown constant 'depth'; known: rows, columns"),
        (["check", RELU, "--set", "rows"], "NAME=LITERAL"),
        (["evaluate", RELU, "absent.cu"], "cannot read absent.cu"),
        (["compile", RELU, RELU, "--arch", "l40s"], "unknown architecture"),
        (["compile", RELU, RELU, "--arch", "sm_89a"], "unknown architecture"),
    ],
)
def test_a_wrong_call_exits_with_2_and_names_the_cause(words, cause, capsys):
    assert main(words) == 2
    assert cause in capsys.readouterr().err


def test_the_runners_own_process_imports_neither_torch_nor_django():
    code = "import sys, gpu_runner.cli; print({'torch', 'django', 'search'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
