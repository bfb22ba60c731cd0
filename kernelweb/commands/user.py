"""`kernelweb user`: accounts and their roles."""

import argparse
import getpass
import sys

from django.conf import settings
from django.contrib.auth.models import User

from kernelweb.commands import UsageError
from kernelweb.commands.actions import Actions, main, say, table
from search import accounts
from search.accounts import Role

__all__ = ["add_arguments", "main"]

_ROLES = [role.value for role in Role]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    add = actions.add("add", _add, "add a user; the password is asked for, or read from standard input")
    add.add_argument("name")
    add.add_argument("--role", action="append", choices=_ROLES, default=[], help="repeat it for several")
    add.add_argument("--no-password", action="store_true", help="for a user who works through tokens only")
    actions.add("list", _list, "list the users")
    roles = actions.add("roles", _roles, "replace a user's roles")
    roles.add_argument("name")
    roles.add_argument("roles", nargs="+", choices=_ROLES)
    actions.add("password", _password, "set a user's password").add_argument("name")
    actions.add("disable", _disable, "stop a user's logins, sessions and tokens").add_argument("name")
    actions.add("enable", _enable, "let a disabled user in again").add_argument("name")
    link = actions.add("link", _link, "print a new link that logs the owner in")
    link.add_argument(
        "--url",
        default=settings.PUBLIC_URL or "http://127.0.0.1:8000",
        help="where the dashboard is served (default: %(default)s)",
    )


def _add(args: argparse.Namespace) -> None:
    user = accounts.create_user(args.name, args.role, None if args.no_password else _ask_password())
    say(args, f"Added {user.username}: {', '.join(_role_names(user))}.", _row(user))


def _list(args: argparse.Namespace) -> None:
    users = User.objects.prefetch_related("groups").order_by("username")
    table(args, [_row(user) for user in users], "There are no users yet.")


def _roles(args: argparse.Namespace) -> None:
    user = accounts.find_user(args.name)
    if user.is_superuser:
        raise UsageError(f"{user.username} is a superuser, and holds every role")
    accounts.set_roles(user, args.roles)
    say(args, f"{user.username} is now: {', '.join(_role_names(user)) or 'disabled'}.", _row(user))


def _password(args: argparse.Namespace) -> None:
    user = accounts.find_user(args.name)
    accounts.set_password(user, _ask_password())
    say(args, f"Set the password of {user.username}, and ended their sessions.")


def _disable(args: argparse.Namespace) -> None:
    User.objects.filter(pk=accounts.find_user(args.name).pk).update(is_active=False)
    say(args, f"Disabled {args.name}.")


def _enable(args: argparse.Namespace) -> None:
    User.objects.filter(pk=accounts.find_user(args.name).pk).update(is_active=True)
    say(args, f"Enabled {args.name}.")


def _link(args: argparse.Namespace) -> None:
    url = args.url.rstrip("/") + accounts.owner_login_path()
    say(args, url, {"url": url})


def _ask_password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    password = getpass.getpass()
    if password != getpass.getpass("Once more: "):
        raise UsageError("the two passwords differ")
    return password


def _role_names(user: User) -> list[str]:
    return [role.value for role in Role if role in accounts.roles_of(user)]


def _row(user: User) -> dict[str, object]:
    return {"name": user.username, "roles": _role_names(user), "active": user.is_active}
