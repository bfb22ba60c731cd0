"""A model that answers prompts at once, and the same prompt always alike."""

import json
import re
import zlib

from search.models import Category
from tests.support.kernels import fenced, kernel


def scripted_reply(prompt, failing=True):
    """New ideas, or a kernel for the scripted runner. Later rounds are faster; a repair always passes."""
    if asked := re.search(r"# Your task: (\d+) new idea.*?This is round (\d+)", prompt, re.DOTALL):
        return ideas_reply(int(asked[1]), int(asked[2]))
    task = "".join(
        re.findall(r"^(?:The idea:|Its idea:|This is attempt|constexpr char script).*", prompt, re.MULTILINE)[
            -3:
        ]
    )
    draw = zlib.crc32(task.encode())
    round_number = int(([*re.findall(r"of round (\d+)", task)] or [1])[-1])
    time_ms = round(0.5 + (1.5 + draw % 100 / 100) / (1 + round_number), 4)
    fails = failing and draw % 4 == 0 and "# Your task: repair" not in prompt
    return fenced(kernel(time_ms, ("wrong", "compile_error")[draw // 4 % 2] if fails else "ok", tag=draw))


def ideas_reply(count, round_number):
    ideas = [
        {
            "category": Category.values[(round_number + at) % 6],
            "idea": f"Try design d{round_number}x{at} of round {round_number}.",
        }
        for at in range(count)
    ]
    return f"Some thoughts first.\n\n```json\n{json.dumps(ideas)}\n```"
