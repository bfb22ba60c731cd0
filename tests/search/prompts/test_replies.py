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
        f"The plan:\n\n{PLAN}*/\n\nThe code:\n```cpp\n{CODE}```",
        f"I will put it in a ```cpp block, as asked.\n\n```cpp\n{FINAL}```",
        f"The error was:\n    floot x;\n    ^~~~~\nMended:\n```cpp\n{FINAL}```",
        f"```cpp {FINAL}```",
        f"````markdown\n```cpp\n{FINAL}```\n````",
        f"```cpp\n{FINAL}``` I hope that this helps!",
        f"```text\nleft open\n\n```cpp\n{FINAL}```",
        f"It starts with a /* plan */ comment, as asked.\n{FINAL}",
    ],
)
def test_the_final_kernel_is_found_however_it_is_wrapped(reply):
    assert kernel_in(reply) == FINAL


def test_a_kernel_that_comes_in_parts_is_put_together():
    parts = [
        '/* plan\n[[launch]]\nkernel = "first"\n[[launch]]\nkernel = "second"\n*/',
        "static float twice(float x) { return 2 * x; }",
        'extern "C" void first(float* out) { *out = twice(1); }',
        'extern "C" void second(float* out) { *out += 1; }',
    ]
    excerpts = ["*out = twice(1);", 'extern "C" void second(float* out)']
    reply = "\nThen:\n".join(
        f"```cpp\n{text}\n```" for text in [parts[0], excerpts[0], *parts[1:], *excerpts]
    )

    assert kernel_in(reply) == "\n".join(parts) + "\n"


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
        f"Limits:\n1. It waits for loads.\n2. Some cores idle.\n\n**New ideas:**\n1. {TILE}\n2. {SPLIT}",
        f"1. {TILE}\n2. {SPLIT}\n\nIdea 2 is the more promising.",
        f"**Idea A:** {TILE}\n\n---\n\n**Idea B:** {SPLIT}",
        f"```jsonc\n[ // best first\n{json.dumps(LISTED[0])},\n{json.dumps(LISTED[1])}, // last\n]\n```",
        "\nAnd:\n".join(f"```json\n{json.dumps(each)}\n```" for each in LISTED),
        json.dumps({"first": LISTED[0], "second": LISTED[1]}),
        json.dumps({"ideas": LISTED, "notes": ["Remember to test everything."]}),
        json.dumps({"summary": "It waits for its loads.", "proposals": LISTED}),
        json.dumps(LISTED) + ' That is the form [{"category": "memory", "idea": "…"}].',
    ],
)
def test_ideas_are_found_as_json_or_as_a_list(reply):
    assert [(idea.text, idea.category) for idea in ideas_in(reply)] == [
        (TILE, "memory"),
        (SPLIT, "parallelism"),
    ]


@pytest.mark.parametrize(
    "title", ["## Idea {number}: {title}", "### {number}. {title}", "**{number}. {title}**"]
)
def test_an_idea_under_a_title_keeps_its_paragraphs_and_its_steps(title):
    body = "**Category:** control\n\nIt saves a pass.\n\nSteps:\n1. Load the row.\n2. Keep its maximum.\n"
    ideas = [
        f"{title.format(number=at + 1, title=name)}\n{body}" for at, name in enumerate(["Fuse", "Unroll"])
    ]
    reply = "\n".join(["# Suggestions\n", *ideas, "## Summary\nBoth should help."])

    text = "It saves a pass. Steps: 1. Load the row. 2. Keep its maximum."
    assert ideas_in(reply) == [Proposal(f"Fuse: {text}", "control"), Proposal(f"Unroll: {text}", "control")]


@pytest.mark.parametrize("title", ["## {}", "**{}**"])
def test_the_bullets_under_a_title_are_not_ideas_of_their_own(title):
    reply = "\n".join(f"{title.format(name)}\n- {TILE}\n- {SPLIT}\n" for name in ["Fuse", "Unroll"])

    assert [idea.text for idea in ideas_in(reply)] == [f"Fuse: {TILE} {SPLIT}", f"Unroll: {TILE} {SPLIT}"]


@pytest.mark.parametrize(
    "text", ['Use the "online" softmax.', r"Tile \(4 \cdot 4\).", "Load x[i, ] // 4 once."]
)
def test_an_idea_in_broken_json_is_read_word_for_word(text):
    reply = f'[{{"idea": "{text}"}}, {{"idea": "{TILE}"}},]'

    assert [idea.text for idea in ideas_in(reply)] == [text, TILE]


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
    floods = [
        piece * (300_000 // len(piece))
        for piece in (*pieces, '[{"', '{"a":', "1. a\n", ", ", ':"a', ", //", "**a")
    ]
    for reply in [*floods, *("".join(draw.choices(pieces, k=draw.randint(1, 30))) for _ in range(1500))]:
        for parse in (ideas_in, kernel_in):
            with suppress(Unusable):
                assert parse(reply)


def test_a_whole_design_reaches_its_implementer_uncut():
    design = "Stage the tile in shared memory. " * 110 + "Then store it."
    [idea] = ideas_in(json.dumps([{"category": "memory", "idea": design}]))
    assert idea.text == design
