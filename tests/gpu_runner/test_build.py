"""Both compilers, for real. NVRTC needs no GPU."""

import platform
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gpu_runner.build import Builder, BuildError
from gpu_runner.cache import cache_root
from gpu_runner.compiling import nominal_device
from gpu_runner.contracts import Buffer, Device, Signature, Target
from gpu_runner.limits import Limits
from gpu_runner.plan import parse_plan, resolve
from gpu_runner.targets import compiler_for
from tests.gpu_runner.kit import kernel_file, portable_kernel

NAMES = ("x", "target", "A", "B", "out")
SIGNATURE = Signature(
    buffers=[Buffer(name=name, role="input", dtype="float32", shape=[64, 256]) for name in NAMES]
)
ADA, HOST = nominal_device("sm_89"), Device(target="cpu", name="", arch=platform.machine(), sm_count=2)
both = pytest.mark.parametrize("device", [ADA, HOST], ids=["cuda", "cpu"])


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_RUNNER_CACHE", str(tmp_path / "a cache"))


def build(source, device=ADA, **limits):
    return Builder(Limits(**limits)).build(source, resolve(parse_plan(source), SIGNATURE, device, {}), device)


def relu(device=ADA, args=("x", "out"), **parts):
    return portable_kernel("relu", device.target, args, **parts)


def failure(source, device=ADA, **limits):
    with pytest.raises(BuildError) as caught:
        build(source, device, **limits)
    return caught.value


@pytest.mark.parametrize(
    ("name", "arch"),
    [("cooperative_cub.cu", "sm_89"), ("wmma.cu", "sm_80"), ("cluster_tensor_map.cu", "sm_90")],
)
def test_the_whole_of_a_modern_gpu_compiles(name, arch):
    built = build(kernel_file(name), nominal_device(arch))
    assert built.binary.read_bytes().startswith(b"\x7fELF")
    assert built.resources[0].registers > 0
    assert built.facts.uses_mbarriers == (arch == "sm_90")


def test_spills_and_shared_memory_are_reported():
    [resources] = build(kernel_file("spills.cu")).resources
    assert (resources.kernel, resources.registers, resources.shared_bytes) == ("greedy", 32, 400)
    assert resources.spill_bytes > 0


@both
def test_errors_are_on_the_kernels_own_lines(device):
    source = relu(device, prelude="int broken() { return missing; }")
    line = source.splitlines().index("int broken() { return missing; }") + 1
    error = failure(source, device)
    assert error.status == "compile_error"
    assert (f"kernel.cu({line})" if device is ADA else f"kernel.cpp:{line}:") in error.message
    assert "missing" in error.message


@both
@pytest.mark.parametrize(
    "damage",
    [
        ('"kernel"', '"absent"'),
        ('["x", "out"]', '["x"]'),
        ('extern "C" ', ""),
        ("KERNEL(float* x,", "float* const x = 0; KERNEL(int n,"),
    ],
    ids=["name", "count", "mangled", "scalar"],
)
def test_a_plan_that_does_not_match_the_code_is_invalid(device, damage):
    assert failure(relu(device).replace(*damage), device).status == "invalid"


@both
@pytest.mark.parametrize(
    ("prelude", "statement", "allowed"),
    [
        ("", "value += sinf(value);", True),
        ("constexpr float table[] = {1, 2, 3, 4};", "value += table[i & 3];", True),
        ("", "static int calls = 1; value += calls++;", False),
        ("static float kept[4];", "float* p = i & 1 ? kept : out; p[i & 3] = kept[0] + value;", False),
    ],
)
def test_tables_are_allowed_and_variables_are_not(device, prelude, statement, allowed):
    source = relu(device, prelude=prelude).replace("    out[i] = value;", f"{statement} out[i] = value;")
    if allowed:
        assert build(source, device).binary.exists()
    else:
        assert "could keep state" in failure(source, device).message


@pytest.mark.parametrize(
    ("attribute", "complaint"),
    [
        ("__launch_bounds__(128, 2)", ""),
        ("__launch_bounds__(96)", "a block of 128 threads, and __launch_bounds__ of 96"),
        ("__cluster_dims__(2, 3)", ""),
        ("__cluster_dims__(2, 2)", "a grid of [4, 3, 1], which is no multiple of its __cluster_dims__"),
    ],
)
def test_a_launch_is_checked_against_its_kernels_attributes_without_a_gpu(attribute, complaint):
    launch = '[[launch]]\nkernel = "k"\ngrid = [4, 3]\nblock = [32, 4]\nargs = ["out"]'
    heads = ("__launch_bounds__(32) k2", f"{attribute} k")
    code = "\n".join(f'extern "C" __global__ void {head}(float* out) {{ *out = 1; }}' for head in heads)
    source = f"/* plan\n{launch}\n*/\n{code}"
    if complaint:
        assert complaint in failure(source, nominal_device("sm_90")).message
    else:
        assert build(source, nominal_device("sm_90")).binary.exists()


def test_a_cuda_kernel_may_not_allocate():
    source = relu().replace("    out[i] = value;", "out[i] = (size_t)malloc(4);")
    assert "may not allocate" in failure(source).message


@pytest.mark.parametrize(("fault", "polls"), [("spins", ["relu"]), ("races", []), ("", [])])
def test_waiting_on_global_memory_is_noticed(fault, polls):
    assert build(kernel_file("hidden_faults.cu", fault)).facts.polling_kernels == polls


BOMB = "#define D(a) a a a a\nint f(int x) { return " + "D(" * 20 + "x + " * 50 + ")" * 20 + " 0; }"


@both
@pytest.mark.parametrize(
    ("limits", "status"),
    [({"compile_timeout_s": 1}, "timeout"), ({"compile_memory_gib": 0.5}, "compile_error")],
)
def test_a_compile_that_never_ends_or_eats_memory_is_stopped(device, limits, status):
    source = relu(device, prelude=BOMB)
    assert failure(source, device, **limits).status == status
    assert not list(cache_root().iterdir())
    folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    assert not [folder for folder in folders if folder.startswith(str(cache_root()))]


@both
def test_a_compiler_cannot_read_a_host_file_even_if_the_parser_lets_it_through(device, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("hunter2")
    resolved = resolve(parse_plan(relu(device)), SIGNATURE, device, {})
    with pytest.raises(BuildError) as caught:
        Builder().build(relu(device, prelude=f'#include "{secret}"'), resolved, device)
    assert "hunter2" not in caught.value.message


@both
def test_builds_are_kept_by_content_and_may_race(device, monkeypatch):
    sources = [relu(device), relu(device, fault="copies_input")] * 2
    with ThreadPoolExecutor(4) as pool:
        binaries = [built.binary for built in pool.map(lambda source: build(source, device), sources)]
    assert binaries[:2] == binaries[2:]
    assert binaries[0].read_bytes() != binaries[1].read_bytes()
    assert len(list(cache_root().iterdir())) == 2
    monkeypatch.setattr(compiler_for(Target(device.target)), "compile", None)
    assert build(sources[0], device).binary == binaries[0]


def test_a_function_that_is_launched_twice_reports_its_larger_shared_memory():
    first = '[[launch]]\nkernel = "kernel"\ngrid = [1]\nblock = [32]\nshared = 4096\nargs = ["x", "out"]'
    assert build(relu(plan=first)).resources[0].shared_bytes == 4096


@both
def test_a_scalar_may_have_the_name_of_a_c_function_or_a_keyword(device):
    scalars = {"gamma": 2.0, "y0": 1, "min": 0.5, "max": 3, "exp": 4, "index": 5, "default": 6}
    check = "static_assert(gamma + y0 + min + max + exp + index + default_ == 21.5);"
    source = relu(device, prelude=f"#include <cmath>\n#include <algorithm>\n#include <cstring>\n{check}")
    resolved = resolve(parse_plan(source), SIGNATURE.model_copy(update={"scalars": scalars}), device, {})
    assert Builder().build(source, resolved, device).binary.exists()


def test_cuda_takes_the_min_of_an_index_and_a_size_and_the_headers_of_habit():
    headers = ("inttypes.h", "iostream", "vector", "string", "tuple", "functional", "numeric", "algorithm")
    prelude = "".join(f"#include <{header}>\n" for header in headers)
    check = "static_assert(min(-1, x_dim0) == -1 && max(x_dim0, 1u) == 64);"
    statement = "out[min(int(i), x_numel - 1)] = x[max(x_dim0, threadIdx.x)] + max(value, 0.f) + min(1, 2);"
    assert build(relu(prelude=prelude + check).replace("    out[i] = value;", statement)).binary.exists()


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("static std::vector<float> kept(4); value += kept[0];", "could keep state"),
        ("static const float first = value; value += first;", "could keep state"),
        ("\n#pragma omp critical(merge)\n", "without a name"),
    ],
)
def test_state_that_cpp_hides_is_refused_in_plain_words(statement, words):
    source = relu(HOST, prelude="#include <vector>")
    error = failure(source.replace("    out[i] = value;", f"{statement} out[i] = value;"), HOST)
    assert (error.status, words in error.message) == ("invalid", True), error.message


def test_an_error_from_ptxas_comes_without_its_report():
    statement = "__shared__ volatile float big[20000]; big[i] = value; out[i] = big[0];"
    message = failure(relu().replace("    out[i] = value;", statement)).message
    assert message.startswith("ptxas error"), message
