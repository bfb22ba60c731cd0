"""Finds the final answer in a reply, and the kernel in that."""

import re
from dataclasses import dataclass

from gpu_runner.text import normalise

_TAGS = r"(?:think|thinking|thought|reasoning|scratchpad|analysis)"
_REASONING_ENDS = re.compile(rf"</{_TAGS}>|\[/THINK\]|<\|channel\|>final<\|message\|>|◁/think▷", re.I)
_REASONING_STARTS = re.compile(rf"^[ \t]*(?:<{_TAGS}>|\[THINK\]|<\|channel\|>analysis|◁think▷)", re.I | re.M)
_FENCE = re.compile(r"(?P<before>[^`~]{0,200}?)(?P<mark>`{3,}+|~{3,}+)(?P<language>[^`]{0,80})")
_PLAN = re.compile(r"/\*\s*+plan\s")
_FUNCTION = re.compile(r'__global__|extern\s*+"C"')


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
    """The prose, and the fenced blocks. The last fence may be left open."""
    prose: list[str] = []
    blocks: list[Block] = []
    lines = iter(answer.split("\n"))
    for line in lines:
        if not (fence := _FENCE.fullmatch(line)):
            prose.append(line)
            continue
        prose.append(fence["before"])
        inside = []
        for inner in lines:
            code = inner.rstrip()
            if code.endswith(fence["mark"]) and not code.lstrip().startswith("//"):
                inside.append(code.rstrip(fence["mark"][0]))
                break
            inside.append(inner)
        blocks.append(Block(fence["language"].strip().lower(), "\n".join(inside).strip("\n")))
    return "\n".join(prose), blocks


def kernel_in(reply: str) -> str:
    """The last whole kernel file. One with no plan is returned too: its verdict says what to repair."""
    answer = final_answer(reply)
    prose, blocks = split_blocks(answer)
    code = [block.text for block in blocks if _FUNCTION.search(block.text)]
    if whole := [text for text in code if _PLAN.search(text)]:
        return whole[-1].strip() + "\n"
    if code:
        return (_plan_apart(blocks) + max(reversed(code), key=len)).strip() + "\n"
    if (plan := _PLAN.search(prose)) and _FUNCTION.search(prose):
        return _unfenced(prose, plan.start())
    raise Unusable(
        "The reply holds no kernel file: one fenced block that starts with a /* plan … */ comment."
    )


def _plan_apart(blocks: list[Block]) -> str:
    for block in reversed(blocks):
        if _PLAN.search(block.text):
            return block.text + "\n"
        if "[[launch]]" in block.text and not _FUNCTION.search(block.text):
            return f"/* plan\n{block.text}\n*/\n"
    return ""


def _unfenced(text: str, plan_at: int) -> str:
    """From the comments and directives above the plan, to the last line that closes something."""
    above, below = text[:plan_at].split("\n")[:-1], text[plan_at:].split("\n")
    head: list[str] = []
    while above and re.match(r"//|#(?:include|define|pragma)|$", above[-1]):
        head.append(above.pop())
    while len(below) > 1 and not re.match(r"\s*(?:\}|#endif)|.*\};?\s*$", below[-1]):
        below.pop()
    return "\n".join(head[::-1] + below).strip() + "\n"
