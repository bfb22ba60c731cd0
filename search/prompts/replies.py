"""Finds the final answer in a reply, and the kernel in that."""

import re
from dataclasses import dataclass

from gpu_runner.limits import MAX_LAUNCHES
from gpu_runner.text import normalise

_TAGS = r"(?:think|thinking|thought|reasoning|scratchpad|analysis)"
_REASONING_ENDS = re.compile(rf"</{_TAGS}>|\[/THINK\]|<\|channel\|>final<\|message\|>|◁/think▷", re.I)
_REASONING_STARTS = re.compile(rf"^[ \t]*(?:<{_TAGS}>|\[THINK\]|<\|channel\|>analysis|◁think▷)", re.I | re.M)
_FENCE = re.compile(
    r"(?P<before>[^`~]{0,200}?)(?P<mark>`{3,}+|~{3,}+) *+(?P<language>[\w+-]{0,20}+)(?P<rest>[^`]{0,200})"
)
_PLAN = re.compile(r"/\*\s*+plan\s++(?!\*/|…|\.\.\.)")  # a plan, not the mention of one
_LAUNCHED = re.compile(r"""\bkernel *= *["'](\w+)""")
_FUNCTION = re.compile(r'__global__|extern\s*+"C"')
_HELPER = re.compile(r"^(?:#include|#define|static|inline|template|namespace|constexpr|__device__)\b", re.M)


class Unusable(ValueError):
    """The reply does not hold what was asked for. The text says why, to the model too."""


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def final_answer(reply: str) -> str:
    """The reply without its reasoning, whose opening tag some servers leave out."""
    answers = [_REASONING_STARTS.split(part)[0].strip() for part in _REASONING_ENDS.split(normalise(reply))]
    # Reasoning may also follow the answer. What precedes the first end is an answer only if a tag ended it.
    if len(answers) > 1 and not _REASONING_STARTS.search(_REASONING_ENDS.split(reply)[0]):
        answers = answers[1:]
    if answer := next(filter(None, reversed(answers)), ""):
        return answer
    raise Unusable("The reply has reasoning but no answer." if reply.strip() else "The reply is empty.")


def split_blocks(answer: str) -> tuple[str, list[Block]]:
    """The prose, and the fenced blocks. A fence that is left open ends where the next one opens."""
    prose: list[str] = []
    blocks: list[tuple[str, list[str]]] = []
    mark = ""
    for line in answer.split("\n"):
        fence, code = _opening_fence(line), line.rstrip()
        if fence and (not mark or (fence["language"] and not (fence["before"] + fence["rest"]).strip())):
            mark, rest = fence["mark"], fence["rest"].strip()
            prose.append(fence["before"])
            blocks.append((fence["language"].lower(), [rest] if _is_code(rest) else []))
        elif not mark:
            prose.append(line)
        elif code.lstrip().startswith(mark) and mark[0] == "`":
            mark = ""
        elif code.endswith(mark) and not code.lstrip().startswith("//"):
            blocks[-1][1].append(code.rstrip(mark[0]))
            mark = ""
        else:
            blocks[-1][1].append(line)
    return "\n".join(prose), [Block(language, "\n".join(lines).strip("\n")) for language, lines in blocks]


def kernel_in(reply: str) -> str:
    """The last whole kernel file. One with no plan is returned too: its verdict says what to repair."""
    prose, blocks = split_blocks(final_answer(reply))
    texts = [block.text for block in blocks]
    code = [text for text in texts if _FUNCTION.search(text)]
    if whole := [text for text in code if _PLAN.search(text)]:
        return _completed(whole[-1], texts[texts.index(whole[-1]) + 1 :])
    if code:
        plan = _plan_apart(prose, texts)
        rest = [text for text in texts if text not in plan]
        longest = max(reversed(code), key=len)
        return _completed(plan, rest, longest) if plan else longest.strip() + "\n"
    if (start := _PLAN.search(prose)) and _FUNCTION.search(prose, start.end()):
        return _unfenced(prose, start.start())
    raise Unusable(
        "The reply holds no kernel file: one fenced block that starts with a /* plan … */ comment."
    )


def _opening_fence(line: str) -> re.Match[str] | None:
    """Not a fence that a sentence speaks of, nor the ^~~~ under a line that a compiler quotes."""
    if not (fence := _FENCE.fullmatch(line)):
        return None
    before, rest = fence["before"].strip(), fence["rest"].strip()
    if fence["mark"][0] == "~":
        return None if before or rest else fence
    return None if before and rest and not _is_code(rest) else fence


def _is_code(text: str) -> bool:
    return text.startswith(("/*", "//", "#include", "[", '{"'))


def _plan_apart(prose: str, blocks: list[str]) -> str:
    for text in reversed(blocks):
        if _PLAN.search(text):
            return text
        if "[[launch]]" in text and not _FUNCTION.search(text):
            return f"/* plan\n{text}\n*/"
    for comment in reversed(prose.split("*/")[:-1]):
        if "[[launch]]" in comment and (start := _PLAN.search(comment)):
            return comment[start.start() :] + "*/"
    return ""


def _completed(head: str, blocks: list[str], *chosen: str) -> str:
    """A file may come in parts: adds those with the functions that the plan launches, and their helpers."""
    parts = list(chosen)
    code = [text for text in reversed(blocks) if _FUNCTION.search(text)]
    for name in _LAUNCHED.findall(head)[:MAX_LAUNCHES]:
        named = re.compile(rf"\b{name}\s*+\(")
        if not any(map(named.search, [head, *parts])) and (holders := list(filter(named.search, code))):
            parts.append(max(holders, key=len))
    above = blocks[: max((blocks.index(part) + 1 for part in parts if part in blocks), default=0)]
    have = "\n".join([head, *parts])
    helpers = {text for text in above if _HELPER.search(text) and text not in have}.difference(code)
    wanted = [text for text in dict.fromkeys(above) if text in helpers or text in parts]
    return "\n".join([head, *wanted]).strip() + "\n"


def _unfenced(text: str, plan_at: int) -> str:
    """From the comments and directives above the plan, to the last line that closes something."""
    above, below = text[:plan_at].split("\n")[:-1], text[plan_at:].split("\n")
    head: list[str] = []
    while above and re.match(r"//|#(?:include|define|pragma)|$", above[-1]):
        head.append(above.pop())
    while len(below) > 1 and not re.match(r"\s*(?:\}|#endif)|.*\};?\s*$", below[-1]):
        below.pop()
    return "\n".join(head[::-1] + below).strip() + "\n"
