import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpu_runner.contracts import OperatorSpec, Target
from gpu_runner.operator_source import OperatorError, apply_overrides, effective_overrides, settable

SOURCE = """
rows, (height, width) = 1, (2, 3)
area = height * width
if area:
    height = 5
    doubled = 2 * height
depth: int = 4
CPU_SIZES = {"rows": 8, "depth": 1}
def f():
    local = 1
"""


def test_an_override_follows_every_binding_so_that_derived_values_change():
    values = {}
    exec(apply_overrides(SOURCE, {"height": "10", "depth": " (1, 2)"}), values)
    assert (values["area"], values["doubled"], values["height"], values["depth"]) == (30, 20, 10, (1, 2))


def test_only_top_level_names_can_be_set():
    assert list(settable(SOURCE)) == ["rows", "height", "width", "area", "doubled", "depth"]
    assert settable(SOURCE)["width"] == "3"
    with pytest.raises(OperatorError, match="unknown constant 'local'"):
        apply_overrides(SOURCE, {"local": "1"})


@pytest.mark.parametrize("text", ["__import__('os')", "width", "", "1 +", "(" * 5000])
def test_an_override_must_be_a_literal(text):
    with pytest.raises(OperatorError, match="Python literal"):
        apply_overrides(SOURCE, {"rows": text})


def test_the_cpu_target_takes_the_files_small_sizes_under_the_users_own():
    spec = OperatorSpec(name="", source=SOURCE, overrides={"rows": "2"})
    assert effective_overrides(spec, Target.CPU) == {"rows": "2", "depth": "1"}
    assert effective_overrides(spec, Target.CUDA) == {"rows": "2"}


def test_two_threads_can_read_operators_at_once():
    def let_the_other_thread_run(phase, details):
        time.sleep(0)

    def read(depth):
        return read(depth - 1) if depth else [settable(SOURCE * 20) for _ in range(40)][-1]

    gc.callbacks.append(let_the_other_thread_run)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(read, (0, 9))) == [settable(SOURCE)] * 2
    finally:
        gc.callbacks.remove(let_the_other_thread_run)
