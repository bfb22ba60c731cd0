"""Prompts and replies as files: NAME.prompt.md is answered by NAME.reply.md, in that folder or another."""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from gpu_runner.text import SourceError, read_source
from search import engine
from search.errors import Refused
from search.models import Exchange, ExchangeState

_REPLY = re.compile(r"(?P<name>.+)\.reply(\.\w+)?")
_NAME = re.compile(r".*-(?P<id>[0-9]{1,18})")


class Taken(StrEnum):
    OK = "ok"
    REPEATED = "repeated"  # this very reply was read before
    UNUSABLE = "unusable"  # stored, but it held no ideas or no kernel
    INVALID = "invalid"  # not stored


@dataclass(frozen=True)
class ReadReply:
    path: Path
    status: Taken
    message: str


def prompt_file_name(exchange: Exchange) -> str:
    return f"{_name(exchange)}.prompt.md"


def reply_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if _REPLY.fullmatch(path.name) and path.name[0] != "."]


def read_reply(path: Path, model: str = "") -> ReadReply:
    """Reading a file twice is harmless. An empty one, which may be half written, leaves its prompt open."""
    try:
        exchange, reply = _exchange_for(path), read_source(path)
        if not reply.strip():
            raise Refused("the file is empty")
        if exchange.answered_at and exchange.reply == reply:
            return ReadReply(path, Taken.REPEATED, "read before")
        exchange = engine.answer_prompt(exchange, reply, attempt=exchange.attempt, model=model)
    except (Refused, SourceError) as error:
        return ReadReply(path, Taken.INVALID, str(error))
    except OSError as error:
        return ReadReply(path, Taken.INVALID, f"cannot read it: {error.strerror}")
    if exchange.state == ExchangeState.FAILED:
        return ReadReply(path, Taken.UNUSABLE, exchange.error)
    return ReadReply(path, Taken.OK, f"answered prompt {exchange.pk}")


def _name(exchange: Exchange) -> str:
    """The run's uid keeps a reply from landing on a prompt of the same number in another data folder."""
    return f"run{exchange.run_id}-{exchange.run.uid.hex[:6]}-{exchange.kind}-{exchange.pk:04d}"


def _exchange_for(path: Path) -> Exchange:
    name = path.name.rpartition(".reply")[0]
    numbered = _NAME.fullmatch(name)
    exchange = Exchange.objects.filter(pk=int(numbered["id"])).first() if numbered else None
    if exchange is None or _name(exchange) != name:
        raise Refused(f"no prompt of this data folder is named {name}")
    return exchange
