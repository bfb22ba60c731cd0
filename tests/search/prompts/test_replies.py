import json
import random
from contextlib import suppress

import pytest

from search.prompts import Proposal, Unusable, ideas_in, kernel_in, without_repeats
from tests.support.kernels import kernel

FINAL, DRAFT = kernel(1), kernel(9)
PLAN, CODE = FINAL.split("*/\n")
TILE, SPLIT = "Tile the rows in shared memory.", "Split each row over 4 blocks."
LISTED = [
    {"category": "memory", "idea": TILE},
    {"category": "parallelism and occupancy", "idea": SPLIT, "seed": 7},
]


@pytest.mark.parametrize(
    "reply",
    [
        FINAL,
        f"Sure!\n\n{FINAL}\nThis is fast.",
        f"```cuda\n{FINAL}```",
        f"```\n{FINAL}```".replace("\n", "\r\n"),
        f"~~~c++\n{FINAL}~~~\nDone.",
        f"Here it is: ```cpp\n{FINAL.rstrip()}```",
        f"```cpp\n{FINAL}",
        f"First:\n```cpp\n{DRAFT}```\nBetter:\n```cpp\n{FINAL}```\nRun it:\n```sh\nmake\n```",
        f'```cpp\n{FINAL}```\nNote this line:\n```cpp\nextern "C" void scripted(float* out)\n```',
        f"<think>\n```cpp\n{DRAFT}```\n</think>\n```cpp\n{FINAL}```",
        f"A draft:\n```cpp\n{DRAFT}```\n</think>\n{FINAL}",
        f"```cpp\n{FINAL}```\n<thinking>\nOr:\n```cpp\n{DRAFT}```\n</thinking>",
        f"Let me see. <think>```cpp\n{DRAFT}```</think>```cpp\n{FINAL}```",
        f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant<|channel|>final<|message|>```\n{FINAL}```",
        f"```toml\n{PLAN.removeprefix('/* plan').strip()}\n```\nand\n```cpp\n{CODE}```",
    ],
)
def test_the_final_kernel_is_found_however_it_is_wrapped(reply):
    assert kernel_in(reply) == FINAL


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I cannot.",
        "```python\nprint(1)\n```",
        f"<think>```cpp\n{DRAFT}```",
        f"<think>```cpp\n{DRAFT}```</think>",
        f"```cpp\n{DRAFT}```\n</think>\nI give up.",
    ],
)
def test_a_draft_in_the_reasoning_is_not_a_kernel(reply):
    with pytest.raises(Unusable):
        kernel_in(reply)


@pytest.mark.parametrize(
    "reply",
    [
        json.dumps(LISTED),
        f"On x[0]:\n1. What came first.\n```json\n{json.dumps(LISTED, indent=1)}\n```\nEnjoy!",
        f"Here: {json.dumps({'ideas': LISTED})} and that is all.",
        json.dumps(LISTED).replace("}]", "},]"),
        json.dumps(LISTED)[:-1],
        "\n".join(map(json.dumps, LISTED)),
        json.dumps([TILE, SPLIT]),
        f"<think>1. A draft of an idea.</think>\n1. {TILE}\n2. {SPLIT}",
        f"Ideas:\n\n1) {TILE}\n\n2) {SPLIT}\n\nI hope that these help.",
        f"1. [memory] {TILE}\n```cpp\n3. only code\n```\n2. {SPLIT} (category: parallelism) (seed: 7)",
        f"### Idea 1\n\n{TILE}\n\n### Idea 2:\n**{SPLIT}**\n",
        f"- {TILE}\n- {SPLIT}\n\n```cpp\n{FINAL}```",
        "1. Tile the rows\n   in shared memory.\n2. Split each row over\n4 blocks.",
    ],
)
def test_ideas_are_found_as_json_or_as_a_list(reply):
    assert [(idea.text, idea.category) for idea in ideas_in(reply)] == [
        (TILE, "memory"),
        (SPLIT, "parallelism"),
    ]


def test_an_idea_keeps_its_title_and_its_seed():
    reply = json.dumps([{"Title": "Tiles", "Description": TILE, "seed": "kernel 12"}])

    assert ideas_in(reply) == [Proposal(f"Tiles: {TILE}", "memory", 12)]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "No ideas.",
        "[]",
        '{"ideas": []}',
        '[{"idea": "…"}]',
        FINAL,
        "```\n/* plan\n * first point of it\n*/\n" + FINAL + "```",
    ],
)
def test_a_reply_without_ideas_is_unusable(reply):
    with pytest.raises(Unusable):
        ideas_in(reply)


def test_an_idea_is_a_repeat_unless_its_words_or_numbers_differ():
    earlier = "Stage 64 by 64 tiles of both operands in shared memory, and keep the sums in registers."
    texts = [
        earlier.upper(),
        earlier.replace("Stage", "Use a stage of"),
        earlier.replace("64", "128"),
        TILE,
        TILE,
    ]

    assert [each.text for each in without_repeats([Proposal(text) for text in texts], [earlier])] == texts[
        2:4
    ]


def test_the_parsers_raise_only_their_own_error():
    draw = random.Random(0)
    pieces = [
        *'[]{}":,\n\n -*#1.',
        "```",
        "```json\n",
        "<think>",
        "</think>",
        '"idea"',
        '"ideas"',
        "/* plan\n",
        "*/",
    ]
    pieces += [
        'extern "C"',
        "Idea 2",
        "seed: 3",
        "category:",
        TILE,
        json.dumps(LISTED),
        "null",
        "9" * 5000,
        "\ud800",
    ]
    floods = [piece * (300_000 // len(piece)) for piece in (*pieces, '[{"', '{"a":', "1. a\n", ", ")]
    for reply in [*floods, *("".join(draw.choices(pieces, k=draw.randint(1, 30))) for _ in range(1500))]:
        for parse in (ideas_in, kernel_in):
            with suppress(Unusable):
                assert parse(reply)


def test_a_whole_design_reaches_its_implementer_uncut():
    design = "Stage the tile in shared memory. " * 110 + "Then store it."
    [idea] = ideas_in(json.dumps([{"category": "memory", "idea": design}]))
    assert idea.text == design
