"""The flags that choose a run's settings."""

import argparse
from pathlib import Path

from gpu_runner.contracts import Precision, Target
from gpu_runner.runner import default_target
from kernelweb.commands import UsageError
from kernelweb.commands.actions import read_text
from search.engine.control import changed
from search.models import Budget, RunSettings, Transport
from search.proposers import PROPOSERS, default_proposer, endpoints
from search.proposers.base import Blocked
from search.strategies import STRATEGIES

_CAPS = {
    "--rounds": ("rounds", int),
    "--max-tokens": ("max_tokens", int),
    "--max-usd": ("max_usd", float),
    "--max-gpu-seconds": ("max_gpu_s", float),
    "--max-seconds": ("max_wall_s", float),
    "--plateau": ("plateau_rounds", int),
    "--floor-share": ("floor_share", float),
}
_WIDTH = {
    "--ideas": ("ideas", int),
    "--branches": ("branches", int),
    "--seeds": ("seeds", int),
    "--repairs": ("repairs", int),
    "--grace-seconds": ("grace_s", float),
}
_CALLS = {
    "--max-reply-tokens": ("max_reply_tokens", int),
    "--max-prompt-chars": ("max_prompt_chars", int),
    "--temperature": ("temperature", float),
    "--parallel-calls": ("parallel_calls", int),
}


def add_caps(parser: argparse.ArgumentParser) -> None:
    _add_numbers(parser.add_argument_group("budget"), _CAPS)


def add_settings(parser: argparse.ArgumentParser) -> None:
    judging = parser.add_argument_group("judging")
    judging.add_argument(
        "--target", type=Target, choices=list(Target), help="default: cuda if there is a GPU"
    )
    judging.add_argument(
        "--precision", type=Precision, choices=list(Precision), help="default: the operator's"
    )
    judging.add_argument(
        "--set", action="append", default=[], metavar="NAME=LITERAL", help="replace a constant"
    )
    judging.add_argument(
        "--transport", choices=Transport.values, help="files: jobs wait for `kernelweb jobs`"
    )
    judging.add_argument(
        "--no-profile", dest="profile", action="store_const", const=False, help="skip profiles"
    )

    models = parser.add_argument_group("who answers")
    models.add_argument("--proposer", choices=PROPOSERS, help="default: openai with a model, else bank")
    models.add_argument(
        "--model",
        dest="code_models",
        action="append",
        metavar="NAME",
        help="or ENDPOINT:NAME; may be repeated",
    )
    models.add_argument("--idea-model", metavar="NAME", help="default: the first --model")
    models.add_argument("--guidance", metavar="TEXT", help="your own words, for every prompt")
    _add_numbers(models, _CALLS)

    method = parser.add_argument_group("method")
    method.add_argument("--strategy", choices=STRATEGIES, help="default: branching")
    _add_numbers(method, _WIDTH)
    method.add_argument(
        "--no-bank", dest="use_bank", action="store_const", const=False, help="use no bank kernel"
    )
    method.add_argument("--kernel", type=Path, metavar="FILE", help="start from your own kernel")
    add_caps(parser)


def budget_from(args: argparse.Namespace) -> Budget | None:
    caps = _given(args, Budget)
    changed(RunSettings(), **caps)  # refuses a bad one by name
    return Budget.model_validate(caps) if caps else None


def settings_from(args: argparse.Namespace) -> RunSettings:
    if broken := [text for text in args.set if "=" not in text]:
        raise UsageError(f"--set takes NAME=LITERAL, not {broken[0]!r}")
    in_files = args.transport == Transport.FILES
    proposer = args.proposer or default_proposer(vars(args))
    defaults: dict[str, object] = {
        "target": Target.CUDA if in_files else default_target(),
        "proposer": proposer,
        "overrides": {name.strip(): value for name, _, value in (text.partition("=") for text in args.set)},
        "start_kernel": read_text(args.kernel) if args.kernel else "",
    }
    if args.kernel and not defaults["start_kernel"]:
        raise UsageError(f"{args.kernel} is empty")
    if proposer == "openai" and not args.code_models:
        defaults["code_models"] = [_only_model()]
    return changed(RunSettings(), **(defaults | _given(args, RunSettings)))


def _add_numbers(group: argparse._ArgumentGroup, flags: dict[str, tuple[str, type]]) -> None:
    for flag, (name, kind) in flags.items():
        field = RunSettings.model_fields[name]
        default = "" if field.default is None else f" (default: {field.default})"
        summary = (field.description or "").rstrip(".").replace("%", "%%")
        group.add_argument(
            flag, dest=name, type=kind, metavar="N", help=summary[:1].lower() + summary[1:] + default
        )


def _given(args: argparse.Namespace, model: type[Budget]) -> dict[str, object]:
    return {name: value for name in model.model_fields if (value := getattr(args, name, None)) is not None}


def _only_model() -> str:
    """The first that is configured, or else the one that the endpoint serves."""
    from search.proposers.openai_client import only_model  # slow to import

    if configured := endpoints.model_names():
        return configured[0]
    try:
        return only_model(endpoints.resolve("")[0])
    except Blocked as error:
        raise UsageError(str(error)) from None
