import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_runner import limits
from gpu_runner.compiling import nominal_device
from gpu_runner.contracts import Buffer, Device, Signature
from gpu_runner.plan import PlanError, kernel_hash, parse_plan, resolve, variants
from gpu_runner.plan.expressions import Scope

SIGNATURE = Signature(
    buffers=[
        Buffer(name="x", role="input", dtype="float32", shape=[10, 64]),
        Buffer(name="out", role="output", dtype="float32", shape=[10]),
    ],
    scalars={"alpha": 0.5, "steps": 3},
)
HOPPER = nominal_device("sm_90")
LAUNCH = '[[launch]]\nkernel = "k"\ngrid = [1]\nblock = [32]\nargs = ["x", "out"]\n'
FULL = """/* plan
format = 1
arch = ["sm_90a"]
requires = ["x_dim1 % WIDTH == 0", "BLOCKS < 100 or steps > 5"]
tune = { WIDTH = [0x30, 32, 16], DEPTH = [2, 1] }
define = { BLOCKS = "cdiv(x_dim0, ROWS)", ROWS = "max(1, WIDTH // 8)" }
[workspace]
partial = { dtype = "float32", shape = ["x_dim0", 64], zero = true }
[tensor_map]
map = { buffer = "x", dims = ["x_dim1", "x_dim0"], box = ["WIDTH", 2], swizzle = 128 }
[[launch]]
kernel = "k"
grid = ["BLOCKS", 2]
block = ["WIDTH"]
shared = "WIDTH * 4"
cooperative = true
args = ["map", "partial", "out"]
*/
#include <cuda.h>
#define TEXT(a) #a
extern "C" __global__ void k() { const char* s = R"(/* plan */)"; int n = 1'000; }
"""


def file(head="", launch=LAUNCH, code=""):
    return f"/* plan\n{head}\n{launch}*/\n{code}"


def first(source, device=HOPPER):
    plan = parse_plan(source)
    return resolve(plan, SIGNATURE, device, variants(plan, SIGNATURE, device)[0])


def test_a_plan_resolves_to_numbers():
    resolved = first(FULL)
    assert (resolved.arch, resolved.params) == ("sm_90a", {"WIDTH": 32, "DEPTH": 2})
    assert (resolved.constants["BLOCKS"], resolved.constants["SM_COUNT"], resolved.constants["alpha"]) == (
        3,
        132,
        0.5,
    )
    [launch] = resolved.launches
    assert (launch.grid, launch.block, launch.shared_bytes, launch.cooperative) == (
        (3, 2, 1),
        (32, 1, 1),
        128,
        True,
    )
    assert (resolved.workspace[0].shape, resolved.zeroed) == ([10, 64], ["partial"])
    assert resolved.tensor_maps["map"].strides_bytes == [256]


def test_tuning_is_capped_without_starving_any_list():
    plan = parse_plan(file("tune = { A = [0, 1, 2], B = [0, 1, 2, 3], C = [0, 1, 2, 3, 4] }"))
    found = variants(plan, SIGNATURE, HOPPER)
    assert len(found) == limits.MAX_VARIANTS
    assert found[0] == {"A": 0, "B": 0, "C": 0}
    assert all({0, 1, 2} <= {params[name] for params in found} for name in "ABC")


def test_requires_can_rule_out_values_on_which_a_define_would_fail():
    source = file('requires = ["N > 0"]\ntune = { N = [0, 4] }\ndefine = { PARTS = "x_dim1 // N" }')
    assert first(source).constants["PARTS"] == 16


REFUSALS = [
    ("int main() {}", "no /* plan"),
    ("/* plan\n", "never closed"),
    ("// licence\n" + file("colour = "), "line 3"),
    (file("colour = 1"), "colour is an unknown key"),
    (file("format = 2"), "format"),
    (file(launch=""), "launch is missing"),
    (file(launch=LAUNCH * 65), "over the limit of 64"),
    (file(launch=LAUNCH + "stream = 1\n"), "launch.0.stream is an unknown key"),
    (file(launch=LAUNCH.replace("grid = [1]", "")), "grid of k is missing"),
    (file(launch=LAUNCH.replace("[1]", "[true]")), "64-bit integer"),
    (file(launch=LAUNCH.replace("[1]", "[1, 70000]")), "outside the limits"),
    (file(launch=LAUNCH.replace("[32]", "[64, 32]")), "2048 threads"),
    (file(launch=LAUNCH.replace('"x"', '"y"')), "unknown buffer 'y'; known: x, out"),
    (file(launch=LAUNCH.replace('"x"', '"x_dim0"')), "x_dim0 is a constexpr"),
    (file(launch=LAUNCH + "shared = 300000\n"), "0 to 232448"),
    (file('arch = ["sm_89"]'), "is for sm_89, and the device is sm_90"),
    (file('requires = ["x_dim0 % 4 == 0"]'), "requires x_dim0 % 4 == 0"),
    (file('requires = ["x_dim5"]'), "unknown name 'x_dim5'"),
    (file('requires = ["alpha"]'), "alpha is a float"),
    (file('requires = ["1 // 0"]'), "divides by zero"),
    (file('requires = ["9 ** 9 ** 9"]'), "not a plan expression"),
    (file("requires = [\"__import__('os')\"]"), "not a plan expression"),
    (file('requires = ["4 / 2"]'), "not a plan expression"),
    (file('requires = ["4294967296 * 4294967296"]'), "64 bits"),
    (file(f'requires = ["{"1+" * 300}1"]'), "500 characters"),
    (file('define = { A = "B", B = "A" }'), "depends on itself"),
    (file("define = { x_dim0 = 1 }"), "x_dim0 is already taken"),
    (file('define = { "a;b" = 1 }'), "pattern"),
    (file("tune = { A = [] }"), "tune.A"),
    (file("\n".join(f"tune.T{at} = [1, 2]" for at in range(60))), "more combinations"),
    (file('workspace.out = { dtype = "float32", shape = [1] }'), "out is already taken"),
    (file('workspace.w = { dtype = "float", shape = [1] }'), "unknown dtype"),
    (file('workspace.w = { dtype = "int8", shape = [-1, -1] }'), "negative"),
    (file('workspace.w = { dtype = "int8", shape = [1000000, 1000000] }'), "8 GiB"),
    (file('tensor_map.m = { buffer = "x", dims = [64, 11], box = [4, 1] }'), "stay inside x"),
    (
        file('tensor_map.m = { buffer = "x", dims = [64, 10], box = [64, 1], swizzle = 128 }'),
        "at most the swizzle",
    ),
    (file("a = " + "[" * 9000), "not valid TOML"),
    (file("a." * 9000 + "a = 1"), "nests too deeply"),
    (file("# " + "a" * limits.MAX_PLAN_BYTES), "32 KiB"),
    (file(code=" " * limits.MAX_SOURCE_BYTES), "256 KiB"),
    *(
        (file(code=line), "a kernel may not" if "include " not in line else "own headers")
        for line in (
            '#include "/etc/hostname"',
            "#include <../../etc/hostname>",
            '%: /* */ inc\\\nlude "/etc/hostname" // include ',
            '#define FILE "/etc/hostname"\n#include FILE',
            '#line 1 "/etc/hostname"',
            '# 1 "/etc/hostname"',
            'asm(".incbin \\"/etc/hostname\\"");',
        )
    ),
]


@pytest.mark.parametrize(("source", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_a_bad_plan_is_refused_with_the_cause(source, words):
    with pytest.raises(PlanError, match=re.escape(words)):
        first(source)


def test_a_cpu_launch_has_no_grid():
    with pytest.raises(PlanError, match="only kernel and args"):
        first(file(), Device(target="cpu", name="", arch="x86_64", sm_count=2))


def test_tensor_maps_are_refused_on_an_l40s():
    with pytest.raises(PlanError, match="need sm_90"):
        first(FULL.replace('arch = ["sm_90a"]', ""), nominal_device("sm_89"))


def test_frozen_tuning_must_be_on_offer():
    with pytest.raises(PlanError, match="does not offer"):
        resolve(parse_plan(FULL), SIGNATURE, HOPPER, {"WIDTH": 64, "DEPTH": 2})


def test_comments_spacing_and_line_endings_do_not_make_a_new_kernel():
    restyled = "/* A licence. */\n" + FULL.replace("int n = ", "int\tn= // one\n").replace(
        "format = 1\n", "# note\n"
    )
    assert kernel_hash("\ufeff" + restyled.replace("\n", "\r\n")) == kernel_hash(FULL)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a + ++b", "a++ + b"),
        ('"a b"', '"a  b"'),
        ("#define F(x) x", "#define F (x) x"),
        ("#if 1\n+1", "#if 1 +1"),
    ],
)
def test_spacing_that_means_something_does(one, other):
    assert kernel_hash(file(code=one)) != kernel_hash(file(code=other))


PIECES = st.sampled_from(
    [*"[]{}=\"',.#\\\n()-0", "/*", "*/", "//", "9" * 30, "cdiv(", "WIDTH", "\ud800", "\0", 'R"(']
)
EDITS = st.lists(
    st.tuples(st.integers(0, len(FULL)), st.integers(0, 12), PIECES | st.text(max_size=3)), max_size=4
)


@settings(derandomize=True, max_examples=800, deadline=None, database=None)
@given(EDITS)
def test_a_damaged_file_raises_only_the_parsers_own_error(edits):
    source = FULL
    for at, cut, piece in edits:
        source = source[:at] + piece + source[at + cut :]
    assert len(kernel_hash(source)) == 64
    try:
        assert first(source).launches
    except PlanError as error:
        assert str(error)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ["/*", '"', "'", 'R"(', "\\", "# 1", "#define A #1 ", "1'", "(", "\\ "])
def test_the_longest_file_of_one_awkward_piece_does_not_hang(piece):
    assert len(kernel_hash(file(code=piece * (250_000 // len(piece))))) == 64


def test_a_plan_that_takes_too_long_to_work_out_is_refused():
    sums = "\n".join(f'define.D{at} = "{"A+" * 100}B"' for at in range(100))
    tune = f"tune = {{ A = {[*range(64)]}, B = {[*range(64)]} }}"
    wanted = ", ".join(f'"D{at} >= 0"' for at in range(100))
    with pytest.raises(PlanError, match="too long"):
        first(file(f"{tune}\n{sums}\nrequires = [{wanted}, 0]"))


EXPRESSIONS = st.recursive(
    st.integers(-50, 50).map(str) | st.just("N"),
    lambda inner: (
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "-", "*", "//", "%", "<", "==", "and", "or"]),
            inner,
        )
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "cdiv"]), inner, inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(EXPRESSIONS)
def test_expressions_mean_what_they_mean_in_python(text):
    try:
        expected = eval(text, {"N": 7, "cdiv": lambda a, b: -(-a // b)})
    except ZeroDivisionError:
        with pytest.raises(PlanError, match="divides by zero"):
            Scope({"N": 7}, {}).evaluate(text)
    else:
        assert Scope({"N": 7}, {}).evaluate(text) == expected
