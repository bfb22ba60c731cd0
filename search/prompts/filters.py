"""The prompts' template filters."""

from collections.abc import Mapping

from django.template import Library

register = Library()


@register.filter
def ms(time_ms: float | None) -> str:
    return "an unknown time" if time_ms is None else f"{time_ms:.4g} ms"


@register.filter
def mib(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:.4g} MiB"


@register.filter
def si(value: float) -> str:
    """A number and the prefix of the unit that follows it."""
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= scale:
            return f"{value / scale:.4g} {prefix}"
    return f"{value:.4g} "


@register.filter
def assignments(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())
