"""`kernelweb agent`: answers the prompts of runs whose proposer is `agent`. No server needs to be running."""

import argparse
import sys
from pathlib import Path

from kernelweb.commands import UsageError
from kernelweb.commands.actions import Actions, main, read_text, say, table, write_file
from search import accounts, engine
from search.api import prompt_folder
from search.api.agents import judged, prompt_text
from search.api.outputs import Claim, ExchangeOut
from search.api.prompt_folder import Taken
from search.lookup import find, find_if_given
from search.models import Branch, BranchStatus, Category, Exchange, ExchangeState, Idea, Run

__all__ = ["add_arguments", "main"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    listing = actions.add("list", _list, "list the open and the claimed prompts")
    claim = actions.add("claim", _claim, "claim a prompt, the oldest by default, and print it")
    claim.add_argument("prompt", type=int, nargs="?")
    claim.add_argument("--by", default="command line", help="who claims it")
    answer = actions.add("answer", _answer, "answer a prompt")
    answer.add_argument("prompt", type=int)
    answer.add_argument("file", type=Path, help="the reply; - reads standard input")
    answer.add_argument("--tokens-in", type=int, help="(default: estimated, and marked so)")
    answer.add_argument("--tokens-out", type=int)
    answer.add_argument("--cost-usd", type=float)
    release = actions.add("release", _release, "give a claimed prompt back")
    release.add_argument("prompt", type=int)
    export = actions.add("export", _export, "write each open prompt to a folder, as NAME.prompt.md")
    export.add_argument("folder", type=Path)
    replies = actions.add("import", _import, "read each NAME.reply.md in a folder as its prompt's answer")
    replies.add_argument("folder", type=Path)
    for action in (listing, claim, export):
        action.add_argument("--run", type=int, help="only this run's")
    for action in (answer, release):
        action.add_argument("--attempt", help="the claim's token: refuse if another holds the claim now")
    for action in (answer, replies):
        action.add_argument("--model", default="", help="the model that wrote it")
    _add_kernel_actions(actions)


def _add_kernel_actions(actions: Actions) -> None:
    submit = actions.add("submit", _submit, "have a kernel of your own judged in a run")
    submit.add_argument("run", type=int)
    submit.add_argument("file", type=Path, help="the kernel; - reads standard input")
    submit.add_argument("--parent", type=int, metavar="BRANCH", help="the branch of which it is an edit")
    submit.add_argument("--idea", type=int, help="the idea that it carries out")
    submit.add_argument("--text", default="", help="its idea in your own words")
    submit.add_argument("--category", choices=Category.values, default="")
    verdict = actions.add("verdict", _verdict, "print a branch's verdict")
    verdict.add_argument("branch", type=int)
    for action in (submit, verdict):
        action.add_argument("--wait", type=float, default=0, metavar="SECONDS", help="for the verdict")


def _list(args: argparse.Namespace) -> None:
    prompts = engine.open_prompts(find_if_given(Run, args.run))
    rows = prompts.values("id", "run_id", "kind", "state", "branch_id", "claimed_by")
    table(args, [dict(row) for row in rows], "No prompt is open.")


def _claim(args: argparse.Namespace) -> int:
    wanted, run = find_if_given(Exchange, args.prompt), find_if_given(Run, args.run)
    if (exchange := engine.claim_prompt(wanted, run=run, by=args.by)) is None:
        say(args, "No prompt is open.", status="none")
        return 1
    message = f"Claimed prompt {exchange.pk}. Answer it with: kernelweb agent answer {exchange.pk} FILE"
    if args.json:
        say(args, message, Claim.model_validate(exchange))
    else:
        print(message, file=sys.stderr)
        print(prompt_text(exchange), end="")
    return 0


def _answer(args: argparse.Namespace) -> int:
    exchange = find(Exchange, args.prompt)
    exchange = engine.answer_prompt(
        exchange,
        read_text(args.file),
        attempt=args.attempt or exchange.attempt,
        model=args.model,
        tokens_in=args.tokens_in,
        tokens_out=args.tokens_out,
        cost_usd=args.cost_usd,
    )
    fields = ExchangeOut.model_validate(exchange)
    if exchange.state == ExchangeState.FAILED:
        say(args, f"The reply was of no use: {exchange.error}", fields, Taken.UNUSABLE)
        return 1
    say(args, f"Answered prompt {exchange.pk}.", fields)
    return 0


def _release(args: argparse.Namespace) -> None:
    engine.release_prompt(find(Exchange, args.prompt), args.attempt or "")
    say(args, f"Released prompt {args.prompt}.")


def _export(args: argparse.Namespace) -> None:
    """Claims nothing, so a folder that is lost holds no run up."""
    prompts = engine.open_prompts(find_if_given(Run, args.run)).filter(state=ExchangeState.OPEN)
    exchanges = list(prompts.select_related("run"))
    for exchange in exchanges:
        path = args.folder / prompt_folder.prompt_file_name(exchange)
        write_file(path, [prompt_text(exchange).encode()])
        fields = {"id": exchange.pk, "run_id": exchange.run_id, "kind": exchange.kind, "file": str(path)}
        say(args, str(path), fields)
    print(f"Prompts written: {len(exchanges)}.", file=sys.stderr)


def _import(args: argparse.Namespace) -> int:
    files = prompt_folder.reply_files(args.folder) if args.folder.is_dir() else []
    if not files:
        raise UsageError(f"there is no NAME.reply.md in {args.folder}; each answers a NAME.prompt.md")
    statuses = []
    for path in files:
        reply = prompt_folder.read_reply(path, args.model)
        statuses.append(reply.status)
        if args.json or reply.status is not Taken.REPEATED:
            say(args, f"{path.name}: {reply.message}", {"file": str(path)}, reply.status)
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in Taken if status in statuses)
    print(f"Replies: {counts}. Prompts open now: {engine.open_prompts().count()}.", file=sys.stderr)
    return int(Taken.INVALID in statuses or Taken.UNUSABLE in statuses)


def _submit(args: argparse.Namespace) -> int:
    branch = engine.submit_kernel(
        find(Run, args.run),
        read_text(args.file),
        parent=find_if_given(Branch, args.parent),
        idea=find_if_given(Idea, args.idea),
        text=args.text,
        category=args.category,
        user=accounts.owner(),
    )
    status = _report(args, branch.pk)
    return int(status != BranchStatus.OK and (status != "pending" or args.wait > 0))


def _verdict(args: argparse.Namespace) -> int:
    return int(_report(args, args.branch) != BranchStatus.OK)


def _report(args: argparse.Namespace, branch_id: int) -> str:
    branch = judged(branch_id, args.wait)
    if branch.final:
        status = branch.status or branch.state
        message = f"Branch {branch_id}: {status}. {branch.message}"
    else:
        status = "pending"
        message = f"Branch {branch_id} is {branch.state}, with no final verdict yet. {branch.waiting_for}"
    say(args, message.strip(), branch, status)
    return status
