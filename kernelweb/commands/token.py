"""`kernelweb token`: tokens for the JSON API."""

import argparse
import sys

from kernelweb.commands.actions import Actions, main, say, table
from search import accounts
from search.accounts import TokenKind
from search.lookup import find
from search.models import ApiToken

__all__ = ["add_arguments", "main"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    create = actions.add("create", _create, "make a token, and print its secret")
    create.add_argument("name", help="what it is for")
    create.add_argument("--user", default=accounts.OWNER_NAME, help="whose it is (default: the owner's)")
    create.add_argument("--agent", action="store_true", help="it can neither add operators nor approve")
    actions.add("list", _list, "list the tokens in force")
    actions.add("revoke", _revoke, "revoke a token").add_argument("id", type=int)


def _create(args: argparse.Namespace) -> None:
    kind = TokenKind.AGENT if args.agent else TokenKind.PERSONAL
    token, secret = accounts.create_token(accounts.find_user(args.user), args.name, kind)
    if args.json:
        say(args, "Keep the secret: it is not shown again.", _row(token) | {"secret": secret})
    else:  # alone on standard output, for TOKEN=$(kernelweb token create …)
        print(secret)
        print(f"That is {kind} token {token.pk} of {token.user}. It is not shown again.", file=sys.stderr)


def _list(args: argparse.Namespace) -> None:
    tokens = ApiToken.objects.filter(revoked_at=None).select_related("user").order_by("pk")
    table(args, [_row(token) for token in tokens], "There are no tokens.")


def _revoke(args: argparse.Namespace) -> None:
    token = find(ApiToken, args.id)
    accounts.revoke_token(token)
    say(args, f"Revoked token {token.pk}, {token.name}.")


def _row(token: ApiToken) -> dict[str, object]:
    return {
        "id": token.pk,
        "name": token.name,
        "user": token.user.username,
        "kind": token.kind,
        "begins": token.hint,
        "last_used_at": token.last_used_at and token.last_used_at.isoformat(timespec="seconds"),
    }
