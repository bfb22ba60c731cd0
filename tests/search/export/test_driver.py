"""What a CUDA package asks of the driver, seen without a GPU."""

import ctypes
import subprocess

import pytest

from gpu_runner.contracts import Device, Target
from gpu_runner.targets.cuda import toolkit
from search.export.runtime import cuda
from search.export.runtime.manifest import LoadError, read_manifest
from tests.search.export.packages import CASES, write_package

DEVICE = Device(target=Target.CUDA, name="Test GPU", arch="sm_90", sm_count=132)
BASE = 2**40  # no address or handle may be cut to 32 bits
ADDRESSES = {"x": BASE + 100, "steps_1_bias": BASE + 200, "out0": BASE + 300, "out1": BASE + 400}
STREAM = BASE + 7


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "driver.so"
    include = f"-I{toolkit.include_folders()[0]}"
    subprocess.run(
        ["g++", "-std=c++17", "-shared", "-fPIC", include, CASES / "driver.cpp", "-o", path], check=True
    )
    library = ctypes.CDLL(str(path))
    library.take_calls.restype = ctypes.c_char_p
    return library


@pytest.fixture
def driver(library, monkeypatch):
    monkeypatch.setattr(cuda, "_driver", lambda: library)
    library.refuse_modules(0)
    library.take_calls()
    return library


def load(folder, kernel, ordinal=0):
    package = folder / write_package(folder, CASES / "affine.py", CASES / kernel, DEVICE)
    manifest = read_manifest(package / "manifest.json")
    return cuda.Program(package / manifest.shapes[0].binary, manifest.shapes[0], manifest.chip, ordinal)


def test_a_cooperative_launch_gets_its_shared_memory_and_the_stream(driver, tmp_path):
    load(tmp_path, "cooperative.cu").run(ADDRESSES, STREAM)
    assert driver.take_calls().decode().splitlines() == [
        "allow shared 81920",
        f"cooperative 64 1 1 128 1 1 81920 stream {STREAM} args {' '.join(map(str, ADDRESSES.values()))}",
    ]


def test_a_tensor_map_is_encoded_for_each_call_and_passed_by_value(driver, tmp_path):
    program = load(tmp_path, "tensor_map.cu")
    driver.take_calls()
    for x in (BASE + 100, BASE + 900):
        program.run(ADDRESSES | {"x": x}, 0)
        assert driver.take_calls().decode().splitlines() == [
            "map 128 64 stride 512 box 32 64",
            f"launch 4 1 1 32 1 1 0 stream 0 args {BASE + 200} {x + 1} {BASE + 300} {BASE + 400}",
        ]


def test_another_chip_is_refused_before_anything_is_loaded(driver, tmp_path):
    with pytest.raises(LoadError, match=r"Other GPU with 132 SMs.*approved for Test GPU"):
        load(tmp_path, "cluster.cu", ordinal=1)


def test_a_driver_that_cannot_load_the_cubin_gives_its_reason_and_the_context_back(driver, tmp_path):
    driver.refuse_modules(1)
    with pytest.raises(LoadError, match="cuModuleLoadData: no kernel image"):
        load(tmp_path, "cluster.cu")
    assert driver.take_calls() == b""
