"""How numbers, times and messages read on a page. A number that is not known shows as a dash."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import wraps

from django import template
from django.utils import timezone
from django.utils.html import format_html

register = template.Library()

UNKNOWN = "–"
# Any other first word may be a name in the code, such as "out" or "dim", whose case matters.
_PROSE = re.compile(r"(a|an|the|it|its|no|only|this|that|those|there|give|cannot|kernel|on|in|all|every) ")


def _figure(write: Callable[[float], str]) -> Callable[[object], str]:
    @wraps(write)
    def filter_(value: object) -> str:
        return write(value) if isinstance(value, int | float) else UNKNOWN

    register.filter(write.__name__, filter_)
    return filter_


def _three_digits(value: float) -> str:
    return f"{value:.2f}" if value < 9.995 else f"{value:.1f}" if value < 99.95 else f"{value:,.0f}"


@_figure
def times(speedup: float) -> str:
    return f"{speedup:.2f}×" if speedup < 10 else f"{speedup:.1f}×"


@_figure
def gain(ratio: float) -> str:
    return f"{ratio - 1:+.0%}".replace("-", "−") if abs(ratio - 1) >= 0.005 else "±0%"


@_figure
def ms(time_ms: float) -> str:
    return f"{_three_digits(time_ms * 1000)}\xa0µs" if time_ms < 0.9995 else f"{_three_digits(time_ms)}\xa0ms"


@_figure
def duration(time_s: float) -> str:
    minutes, seconds = divmod(round(time_s), 60)
    if not minutes:
        return f"{time_s:.1f}\xa0s" if 0 < time_s < 10 else f"{seconds}\xa0s"
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "min")) if hours else ((minutes, "min"), (seconds, "s"))
    return "\xa0".join(f"{amount}\xa0{unit}" for amount, unit in parts if amount)


@_figure
def compact(count: float) -> str:
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= unit * 0.9995:
            return f"{count / unit:.3g}{suffix}"
    return f"{count:.0f}"


@_figure
def usd(cost_usd: float) -> str:
    return "<$0.01" if 0 < cost_usd < 0.005 else f"${cost_usd:,.2f}"


@_figure
def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or not share else f"{share:.1%}"


@_figure
def scientific(error: float) -> str:
    return f"{error:.1e}".replace("e-0", "e-").replace("e+0", "e") if error else "0"


@_figure
def size(size_bytes: float) -> str:
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size_bytes >= 1024**power:
            return f"{size_bytes / 1024**power:,.1f}".removesuffix(".0") + f"\xa0{unit}"
    return f"{size_bytes:.0f}\xa0B"


@register.filter
def over(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


@register.filter
def ago(moment: datetime | None) -> str:
    if not moment:
        return UNKNOWN
    age_s = (timezone.now() - moment).total_seconds()
    words = f"{moment.day} {moment:%b %Y}" if age_s >= 14 * 86400 else "just now"
    for unit_s, limit_s, unit in (
        (1, 60, "s"),
        (60, 3600, "min"),
        (3600, 86400, "h"),
        (86400, 14 * 86400, "d"),
    ):
        if max(unit_s, 5) <= age_s < limit_s:
            words = f"{age_s // unit_s:.0f} {unit} ago"
    title = f"{moment:%Y-%m-%d %H:%M:%S %Z}"
    return format_html(
        '<time class="nowrap" datetime="{}" title="{}">{}</time>', moment.isoformat(), title, words
    )


@register.filter
def sentence(text: str) -> str:
    """Messages that were written for a terminal have no capital and no full stop."""
    text = text.strip()
    opening = text[0].upper() + text[1:] if _PROSE.match(text) else text
    return opening + ("." if text[-1:].isalnum() else "")
