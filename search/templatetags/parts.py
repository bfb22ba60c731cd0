"""Small pieces of markup that many pages share."""

import re

from django import template
from django.forms import BoundField
from django.templatetags.static import static
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe

from gpu_runner.contracts import Verdict
from gpu_runner.families import Family
from search.models import Branch, BranchStatus
from search.review import State
from search.templatetags.figures import over, times
from search.views import nodes, source

register = template.Library()

_BASELINES = {
    "eager": "eager",
    "eager_tuned": "eager, autotuned",
    "compile": "torch.compile",
    "kernel": "this kernel",
    "incumbent": "the best before it",
}
_TONES = {
    "good": ("ok", "finished", "approved", "clean", "faster", "online"),
    "busy": ("running", "admitting", "pending"),
    "warn": ("paused", "stale", "partial", "slower"),
    "bad": (
        *nodes.FAILURES,
        "failed",
        "rejected",
        "errors",
        "degenerate",
        "nondeterministic",
        "too_large",
        "unsupported",
    ),
}
_REVIEW_TONES = {
    State.APPROVED: "good",
    State.MEASURING: "busy",
    State.WAITING: "accent",
    State.NEEDS_SECOND: "warn",
    State.FAILED: "bad",
    State.REJECTED: "bad",
}

register.filter("node_id", nodes.node_id)


@register.simple_tag
def icon(name: str) -> SafeString:
    sprite = static("vendor/lucide/icons.svg")
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name)


@register.simple_tag
def preload_modules(folder: str, names: str) -> SafeString:
    urls = (static(f"{folder}/{name}.js") for name in names.split())
    return format_html_join("", '<link rel="modulepreload" href="{}">', zip(urls))


@register.simple_tag
def code(text: str, language: str, element_id: str) -> SafeString:
    lines = format_html_join("", '<span class="line">{}</span>', zip(source.highlighted(text, language)))
    return format_html('<pre class="code" id="{}" tabindex="0">{}</pre>', element_id, lines)


@register.filter
def prose(text: str) -> SafeString:
    """Escaped, with what stands in backticks set as code, as models and the engine's messages mean it."""
    return mark_safe(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text)))


@register.filter
def badge(word: str, tone: str = "") -> SafeString:
    """A state or a status, in the colour that suits it."""
    tone = tone or next((tone for tone, words in _TONES.items() if word in words), "")
    return format_html('<span class="badge {}">{}</span>', tone, word.replace("_", " "))


@register.filter
def standing(branch: Branch) -> SafeString:
    tone, label = nodes.standing(branch.state, branch.status)
    if tone == "ok":
        return badge("confirmed", "good") if branch.confirmed else badge("screened")
    return badge(label, {"pending": "busy", "failed": "bad"}.get(tone, ""))


@register.filter
def speedup(value: float | None) -> SafeString:
    tone = "muted" if not value else "good" if value > 1 else "warn"
    return format_html('<b class="{}">{}</b>', tone, times(value))


@register.filter
def passed(branch: Branch) -> bool:
    return branch.status == BranchStatus.OK


@register.filter
def baseline(name: str | None) -> str:
    return _BASELINES.get(name or "", name or "PyTorch")


@register.filter
def family_description(name: str) -> str:
    """Empty for a family that a later release added."""
    return Family(name).description if name in list(Family) else ""


@register.filter
def assignments(values: dict[str, object] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (values or {}).items())


@register.filter
def review_state(state: State) -> SafeString:
    return badge(state.label, _REVIEW_TONES.get(state, ""))


@register.filter
def against_compile(verdict: Verdict) -> float | None:
    compiled = next((timing.time_ms for timing in verdict.timings if timing.name == "compile"), None)
    return over(compiled, verdict.time_ms)


@register.inclusion_tag("parts/field.html")
def field(bound: BoundField) -> dict[str, BoundField]:
    return {"field": bound}
