"""Stores operators. Nothing here executes one."""

import ast
import re

from django.db import IntegrityError

from gpu_runner.operator_source import OperatorError, settable
from gpu_runner.syntax import parse_python
from gpu_runner.text import normalise
from search.engine.edit import Actor, writing
from search.errors import Refused
from search.library import builtin_sources, source_hash
from search.models import Operator
from search.text import storable

_NAME = re.compile(r"[^\x00-\x1f\x7f/\\\ud800-\udfff]{1,100}")
_REQUIRED = ("Model", "get_inputs", "get_init_inputs")


def add_operator(name: str, source: str, *, user: Actor = None) -> Operator:
    """A known name with a new source makes a new version. An imported twin becomes permitted."""
    name, source = _checked(name, source)
    twins = Operator.objects.filter(name=name, source_hash=source_hash(source))
    twins.filter(permitted=False).update(permitted=True, added_by=user)
    if name in builtin_sources():
        _builtin(name)
        if twin := twins.last():
            return twin
        raise Refused(f"{name} is a built-in operator; choose another name.", "name")
    latest = Operator.objects.filter(name=name, permitted=True).order_by("version").last()
    if latest and latest.source_hash == source_hash(source):
        return latest
    return _new_version(name, source, added_by=user)


def import_operator(name: str, source: str) -> Operator:
    """The operator of an imported run. It is not permitted, unless just that operator is here already."""
    name, source = _checked(name, source)
    if name in builtin_sources():
        _builtin(name)
    known = Operator.objects.filter(name=name, source_hash=source_hash(source)).order_by("permitted").last()
    return known or _new_version(name, source, permitted=False)


def builtin_operators() -> list[Operator]:
    stored = {(row.name, row.source_hash): row for row in Operator.objects.filter(builtin=True)}
    sources = builtin_sources().items()
    return [stored.get((name, source_hash(source))) or _builtin(name) for name, source in sources]


def find_operator(name: str) -> Operator:
    """The built-in operator of that name, or else its latest permitted version."""
    if name in builtin_sources():
        return _builtin(name)
    if operator := Operator.objects.filter(name=storable(name), permitted=True).order_by("version").last():
        return operator
    builtins = ", ".join(builtin_sources())
    raise Refused(f"There is no operator {name[:100]!r}. The built-in ones are {builtins}.", "operator")


def _builtin(name: str) -> Operator:
    source = builtin_sources()[name]
    known = Operator.objects.filter(name=name, source_hash=source_hash(source), builtin=True).first()
    return known or _new_version(name, source, builtin=True)


def _new_version(name: str, source: str, **fields: object) -> Operator:
    while True:
        latest = Operator.objects.filter(name=name).order_by("version").last()
        version = latest.version + 1 if latest else 1
        try:
            with writing():
                return Operator.objects.create(
                    name=name, version=version, source=source, source_hash=source_hash(source), **fields
                )
        except IntegrityError:
            rival = Operator.objects.get(name=name, version=version)  # another process was quicker
            if rival.source_hash == source_hash(source) and rival.permitted == fields.get("permitted", True):
                return rival


def _checked(name: str, source: str) -> tuple[str, str]:
    name, source = name.strip(), normalise(source)
    if not _NAME.fullmatch(name):
        raise Refused("An operator's name has 1 to 100 characters, and no slash or line break.", "name")
    try:
        settable(source)
    except OperatorError as error:
        raise Refused(f"{name}: {error}.", "source") from None
    defined = {
        getattr(node, "name", None) or getattr(node, "id", None) for node in ast.walk(parse_python(source))
    }
    if missing := [each for each in _REQUIRED if each not in defined]:
        raise Refused(
            f"{name} is not in KernelBench's format: it defines no {' or '.join(missing)}.", "source"
        )
    return name, source
