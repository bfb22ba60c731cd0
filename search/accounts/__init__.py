"""Who may do what: roles, API tokens, the embedded owner and the limit on login attempts."""

from search.accounts.owner import find_user, owner, owner_from_link, owner_login_path
from search.accounts.roles import (
    Role,
    can_add_operators,
    can_admit,
    can_approve,
    can_launch,
    can_view,
    roles_of,
    set_roles,
)
from search.accounts.tokens import create_token, revoke_token, user_for_token
from search.accounts.users import OWNER_NAME, create_user, set_password
from search.models.accounts import TokenKind

__all__ = [
    "OWNER_NAME",
    "Role",
    "TokenKind",
    "can_add_operators",
    "can_admit",
    "can_approve",
    "can_launch",
    "can_view",
    "create_token",
    "create_user",
    "find_user",
    "owner",
    "owner_from_link",
    "owner_login_path",
    "revoke_token",
    "roles_of",
    "set_password",
    "set_roles",
    "user_for_token",
]
