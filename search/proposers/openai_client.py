"""Calls an endpoint, and copes with the ways in which endpoints differ."""

import json
import re
import time
from dataclasses import replace
from functools import lru_cache
from typing import Any

import httpx2
import openai
from django.conf import settings

from search.proposers import completions, endpoints
from search.proposers.base import Blocked, Busy, Reply, Request
from search.proposers.endpoints import Endpoint

MAX_BODY_BYTES = 8 * 2**20
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_UNSUPPORTED = re.compile(r"unsupported|not support|unrecogni[sz]ed|unknown|not permitted|not allowed", re.I)

# The parameters that each (base URL, model) has refused, so that only its first call is sent twice.
_refused: dict[tuple[str, str], set[str]] = {}


def complete(endpoint: Endpoint, model: str, request: Request) -> Reply:
    refused = _refused.setdefault((endpoint.base_url, model), set())
    while True:
        optional = _optional_parameters(endpoint, request, refused)
        status, body, retry_after_s = _post(endpoint, model, request, optional)
        culprit = _refused_parameter(body, optional) if status in (400, 422) else None
        if not culprit:
            break
        refused.add(culprit)
    try:
        reply, tokens_cached = completions.read(status, endpoint.redact(_unescaped(body)), retry_after_s)
    except Blocked as error:
        raise Blocked(f"{endpoint.host} {error}") from None
    except Busy as error:
        raise Busy(f"{endpoint.host} {error}", error.retry_after_s) from None
    if reply.cost_usd is None and reply.tokens_in is not None and reply.tokens_out is not None:
        cost_usd = endpoints.cost_usd(request.model, reply.tokens_in, reply.tokens_out, tokens_cached)
        reply = replace(reply, cost_usd=cost_usd)
    return reply


def served_models(endpoint: Endpoint) -> list[str]:
    """What the endpoint says it serves; nothing, if it does not say."""
    try:
        listing = _client(endpoint.base_url, endpoint.key()).models.with_raw_response.list(timeout=10)
        return [str(model["id"]) for model in json.loads(listing.text)["data"]]
    except (openai.OpenAIError, Blocked, ValueError, LookupError, TypeError):
        return []


def only_model(endpoint: Endpoint) -> str:
    """For a run that names none. A server that lists no model may take any name."""
    served = served_models(endpoint)
    if len(served) > 1 and endpoints.UNNAMED_MODEL not in served:
        raise Blocked(f"Launch the search with --model, since {endpoint.host} has {', '.join(served[:12])}.")
    return served[0] if len(served) == 1 else endpoints.UNNAMED_MODEL


def _unescaped(body: str) -> str:
    """Some servers escape the / or = of a key that they repeat, which would hide it from `redact`."""
    try:
        return json.dumps(json.loads(body), ensure_ascii=False)
    except (ValueError, RecursionError):
        return body


def _optional_parameters(endpoint: Endpoint, request: Request, refused: set[str]) -> dict[str, Any]:
    # Ollama and others silently ignore the newer name, so it goes first only to OpenAI itself.
    names = _LIMIT_NAMES[::-1] if endpoint.host == "api.openai.com" else _LIMIT_NAMES
    limits = [name for name in names if name not in refused]
    parameters: dict[str, Any] = dict.fromkeys(limits[:1], request.max_reply_tokens)
    if request.temperature is not None and "temperature" not in refused:
        parameters["temperature"] = request.temperature
    return parameters


def _refused_parameter(body: str, sent: dict[str, Any]) -> str | None:
    if "temperature" in sent and "temperature" in body:
        return "temperature"
    for name, other in (_LIMIT_NAMES, _LIMIT_NAMES[::-1]):
        if name in sent and (other in body or name in body) and _UNSUPPORTED.search(body):
            return name
    return (
        "max_tokens"
        if "max_tokens" in sent and re.search(r"use\W+max_completion_tokens", body, re.I)
        else None
    )


def _post(
    endpoint: Endpoint, model: str, request: Request, optional: dict[str, Any]
) -> tuple[int, str, float]:
    """The status, the body and Retry-After. The body is read here, since a 200 can carry anything."""
    chat = _client(endpoint.base_url, endpoint.key()).chat.completions.with_streaming_response
    messages: Any = request.messages
    deadline = time.monotonic() + settings.MODEL_DEADLINE_S
    try:
        with chat.create(
            model=model,
            messages=messages,
            extra_body=endpoint.options | optional,
            timeout=httpx2.Timeout(settings.MODEL_DEADLINE_S + 1, connect=15),
        ) as response:
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_BODY_BYTES or time.monotonic() > deadline:
                    break
            return response.status_code, body.decode(errors="replace"), 0
    except openai.APIStatusError as error:
        wait = error.response.headers.get("retry-after", "")
        return (
            error.status_code,
            error.response.text,
            float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) else 0,
        )
    except (openai.APIConnectionError, httpx2.HTTPError) as error:
        cause = error.__cause__ or error
        reached = not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
        raise Busy(endpoint.redact(f"{endpoint.host} did not answer: {cause}"), reached=reached) from None


@lru_cache(maxsize=32)
def _client(base_url: str, key: str) -> openai.OpenAI:
    if not key.isascii() or not key.isprintable():
        raise Blocked("The endpoint's key holds a character that no key has. Was it pasted whole?")
    # The engine retries, not the client, which would retry an empty quota too. Local servers need no key.
    return openai.OpenAI(base_url=base_url, api_key=key or "none", max_retries=0)
