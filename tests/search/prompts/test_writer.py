import re

import pytest

from gpu_runner.build import Builder
from gpu_runner.contracts import Buffer, Job, OperatorSpec, Signature, Verdict
from gpu_runner.plan import parse_plan, resolve, variants
from search.library import builtin_sources
from search.prompts import Example, PastIdea, ShownKernel, Task, Writer, kernel_in, retry_prompt
from tests.support.kernels import kernel
from tests.support.runner import CPU, L40S, ScriptedRunner

H100 = L40S.model_copy(update={"name": "H100", "arch": "sm_90", "shared_bytes_per_block": 232448})
SOURCE = builtin_sources()["softmax"]
SEED = ShownKernel(3, "Use <vectors> & 'tiles'.", kernel(), Verdict(status="ok", message="", time_ms=0.5))


def task(device=L40S, source=SOURCE, precision=None, **fields):
    spec = OperatorSpec(name="softmax", source=SOURCE, overrides={"dim": "4096"})
    report = ScriptedRunner(device).admit(
        Job(id="", target=device.target, operator=spec, precision=precision)
    )
    return Task(source, report, **fields)


def every_prompt(writer, seed=SEED, past=()):
    return [
        writer.ideas(4, [seed] * 3, list(past), (2, 5)),
        *writer.code("An idea. " * 200, seed, [seed], seed.source, 2),
        writer.repair(seed),
    ]


@pytest.mark.parametrize("device", [CPU, L40S], ids=["cpu", "cuda"])
def test_the_example_that_teaches_the_format_compiles(device):
    source = kernel_in(Writer(task(device), 100_000).system)
    shapes = [("x", "input", [8, 1024]), ("norm_weight", "weight", [1024]), ("out", "output", [8, 1024])]
    signature = Signature(
        buffers=[Buffer(name=n, role=role, dtype="float32", shape=s) for n, role, s in shapes]
    )
    plan = parse_plan(source)
    resolved = resolve(plan, signature, device, variants(plan, signature, device)[0])

    assert Builder().build(source, resolved, device).binary.stat().st_size


def test_the_tensor_map_that_the_prompt_shows_is_a_valid_one():
    entry = re.search(r"`(a_map = .*?)`", Writer(task(H100), 100_000).system)[1]
    plan = parse_plan(
        f'/* plan\n[tensor_map]\n{entry}\n[[launch]]\nkernel="k"\ngrid=[1]\nblock=[1]\nargs=["a_map"]\n*/'
    )
    signature = Signature(buffers=[Buffer(name="A", role="input", dtype="float16", shape=[256, 256])])

    assert resolve(plan, signature, H100, {}).tensor_maps["a_map"].box == [64, 128]


def test_prompts_carry_the_operator_its_sizes_the_class_and_the_users_words():
    for prompt in every_prompt(Writer(task(precision="tf32", guidance="Avoid atomics."), 100_000)):
        facts = [SOURCE.strip(), "dim = 4096", "x_dim1 = 4096", "class: tf32", "Avoid atomics.", SEED.idea]
        assert [fact for fact in facts if fact not in prompt] == []


def test_prompts_offer_only_what_the_chip_has():
    l40s, h100 = (Writer(task(device), 100_000) for device in (L40S, H100))

    assert "101376 a block" in l40s.repair(SEED) and "It has no wgmma, no TMA" in l40s.repair(SEED)
    assert "tensor_map" not in l40s.system
    assert 'arch = ["sm_90a"]' in h100.system and "and also wgmma" in h100.repair(SEED)


def test_what_is_stable_comes_first():
    related = [Example("matmul", "Pack the panels.", kernel(tag=77))]
    prompts = every_prompt(Writer(task(bank=related), 100_000))
    [opening] = {prompt.partition("tag=77")[0] for prompt in prompts}

    assert "# The device" in opening


@pytest.mark.parametrize("limit", [20_000, 100_000])
def test_prompts_stay_within_their_limit_however_long_the_run(limit):
    huge = "// filler\n" * 25_000
    writer = Writer(task(H100, SOURCE + huge, guidance="g" * 4000, bank=[Example("a", "b", huge)]), limit)
    seed = ShownKernel(3, "i" * 2000, huge, Verdict(status="wrong", message=huge))
    past = [PastIdea(at, "memory", f"Idea {at}. " + "words " * 300, 3, "1 ms") for at in range(5000)]
    prompts = every_prompt(writer, seed, past)

    assert all(len(writer.system) + len(retry_prompt(prompt, huge)) <= limit for prompt in prompts)
    assert all("# Your task" in prompt for prompt in prompts)
    assert "Idea 4999." in prompts[0] and "Older ideas, by category: memory" in prompts[0]
