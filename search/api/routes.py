"""What every route shares: its documented answers, its parser and its paging."""

from collections.abc import Callable
from typing import Annotated, Any, Generic, Self, TypeVar, get_type_hints

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from ninja import Router, Schema
from ninja.constants import NOT_SET
from ninja.parser import Parser
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator
from pydantic_core import from_json, to_json

from search.api.auth import VIEWER
from search.api.errors import Error

MAX_PAGE_ITEMS = 1000

Id = Annotated[int, Field(ge=1, le=2**53)]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE_ITEMS)]
Item = TypeVar("Item", bound=BaseModel)


class Routes(Router):
    """A route answers with its view's return type, and its documentation says which role it needs."""

    def add_api_operation(
        self, path: str, methods: list[str], view_func: Callable[..., Any], **options: Any
    ) -> None:
        answer = get_type_hints(view_func)["return"]
        is_file = isinstance(answer, type) and issubclass(answer, HttpResponseBase)
        codes = (401, 403, 404, 409, 422) if methods == ["GET"] else (400, 401, 403, 404, 409, 413, 422)
        auth = VIEWER if options["auth"] is NOT_SET else options["auth"]
        options |= {
            "auth": auth,
            "response": {200: None if is_file else answer, frozenset(codes): Error},
            "operation_id": view_func.__name__,
            "summary": view_func.__name__.replace("_", " ").capitalize(),
            "description": f"{' '.join((view_func.__doc__ or '').split())} Needs {auth.needs}.".strip(),
        }
        super().add_api_operation(path, methods, view_func, **options)


def answers_with(content_type: str) -> dict[str, Any]:
    """The `openapi_extra` of a route that answers with a file."""
    return {"responses": {200: {"description": "OK", "content": {content_type: {}}}}}


class StrictParser(Parser):
    """Refuses what no database stores: NaN, half a surrogate pair and NUL."""

    def parse_body(self, request: HttpRequest) -> Any:
        if b"\\u0000" in request.body.replace(b"\\\\", b""):
            raise ValueError("it holds a NUL character")
        return from_json(request.body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)


class Input(BaseModel):
    """An unknown field is refused: a misspelt cap must not become a run without one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _as_strict_json(cls, data: Any, validate: Callable[[Any], Self], info: ValidationInfo) -> Self:
        """Parsed data would be coerced, `false` to 0; as JSON it can be strict and still take enums."""
        if info.mode == "python" and isinstance(data, dict):
            cls.model_validate_json(to_json(data), strict=True)
        return validate(data)


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_after: int | None = Field(description="The `after` of the next page; null on the last.")


class Paging(Schema):
    """By ascending id, so that pages hold still while a run grows, and a late one costs no more."""

    after: int = Field(0, ge=0, le=2**53, description="Only items whose id is above this.")
    limit: Limit = 100

    def of(self, rows: QuerySet[Any], item: type[Item], key: str = "pk") -> Page[Item]:
        found = list(rows.filter(**{f"{key}__gt": self.after}).order_by(key)[: self.limit + 1])
        shown = found[: self.limit]
        last = getattr(shown[-1], key) if len(found) > self.limit else None
        return Page(items=[item.model_validate(row) for row in shown], next_after=last)
