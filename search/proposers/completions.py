"""Reads the body of a chat completion, trusting none of its shape."""

import json
import re
from typing import Any

from search.proposers.base import Blocked, Busy, Reply
from search.text import shorten

_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|credit|balance|funds)|credit balance|billing_hard_limit|billing_not_active", re.I
)
_BAD_KEY = re.compile(r"invalid[_ ]api[_ ]key|api[_ ]key[_ ](not valid|invalid|expired)", re.I)
_NO_MODEL = re.compile(r"model_not_found|invalid model|not a valid model", re.I)
_TOO_LARGE = re.compile(r"max_(completion_|new_|output_)?tokens|context.(length|size|window)|too long", re.I)
_MAX_COUNT = 10**9


def read(status: int, body: str, retry_after_s: float = 0) -> tuple[Reply, int]:
    """The reply and its cached prompt tokens. The text of Busy or Blocked lacks its subject."""
    try:
        data = _table(json.loads(body))
    except (ValueError, RecursionError):
        data = {}
    choice = _table(data.get("choices"))
    error = data.get("error") or choice.get("error")
    if status != 200 or error:
        code = str(_table(error).get("code"))
        status = status if status != 200 else int(code) if re.fullmatch(r"\d{3}", code) else 500
        return _failure(status, body, _table(error).get("message") or error or body, retry_after_s), 0

    message, usage = _table(choice.get("message")), _table(data.get("usage"))
    text, finish = _text(message.get("content")), choice.get("finish_reason")
    tokens_in, tokens_out = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
    total = _count(usage.get("total_tokens"))
    if total and tokens_in is not None:  # Gemini leaves thinking out of completion_tokens
        tokens_out = max(tokens_out or 0, total - tokens_in)
    if text and not tokens_out:  # some proxies count only the prompt
        tokens_out = None
    cost = usage.get("cost")
    reply = Reply(
        text=text,
        reasoning=_text(message.get("reasoning_content") or message.get("reasoning")),
        cut_off=finish in ("length", "max_tokens"),
        error="" if text.strip() else _why_empty(data, choice, body),
        tokens_in=tokens_in or None,
        tokens_out=tokens_out if tokens_in else None,
        cost_usd=float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None,
    )
    cached = _count(_table(usage.get("prompt_tokens_details")).get("cached_tokens")) or 0
    return reply, min(cached, tokens_in or 0)


def _failure(status: int, body: str, detail: object, retry_after_s: float) -> Reply:
    said = f"(HTTP {status}): {shorten(str(detail), 400).removesuffix('.')}."
    if status == 402 or _NO_QUOTA.search(body):
        raise Blocked(f"says that the quota is used up {said}")
    if status in (401, 403) or _BAD_KEY.search(body):
        raise Blocked(f"refused the key {said}")
    if status in (404, 405) or _NO_MODEL.search(body):
        raise Blocked(f"has no such model, or the base URL is wrong {said}")
    if status in (408, 409, 425, 429) or status >= 500:
        raise Busy(f"is {'limiting requests' if status == 429 else 'failing'} {said}", retry_after_s)
    error = f"The endpoint refused the request {said}"
    if status == 413 or _TOO_LARGE.search(body):
        error += " A lower max_reply_tokens or max_prompt_chars may fit."
    return Reply("", error=error, retry=False, tokens_in=0, tokens_out=0, cost_usd=0)


def _why_empty(data: dict[str, Any], choice: dict[str, Any], body: str) -> str:
    if not data:
        return f"The endpoint's answer is not a chat completion: {shorten(body, 200) or 'it is empty'}"
    if not choice:
        return "The endpoint's answer has no choices."
    if refusal := _table(choice.get("message")).get("refusal"):
        return f"The model refused: {shorten(str(refusal), 200)}"
    return f"The reply has no content (finish reason: {shorten(str(choice.get('finish_reason')), 40)})."


def _table(value: object) -> dict[str, Any]:
    """The value, or the first of a list, if that is an object."""
    if isinstance(value, list):
        value = value[0] if value else None
    return value if isinstance(value, dict) else {}


def _text(content: object) -> str:
    if isinstance(content, list):
        parts = [_table(part) for part in content]
        return "".join(str(part.get("text", "")) for part in parts if part.get("type", "text") == "text")
    return content if isinstance(content, str) else ""


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < _MAX_COUNT else None
