"""Where models are served. A key is read from the environment for each call, and is stored nowhere."""

import os
import tomllib
from urllib.parse import urlsplit

from django.conf import settings
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from gpu_runner.text import read_source
from search.errors import Refused

DEFAULT = "default"
UNNAMED_MODEL = "default"  # stands for the endpoint's only model, where that could not be asked at launch
_OPENAI_URL = "https://api.openai.com/v1"


class Price(BaseModel):
    """Dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class Endpoint(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(pattern=r"^[\w-]+$")
    base_url: str = Field(pattern=r"^https?://[^\s/\[]\S*$|^https?://\[[\da-fA-F:]+\]\S*$", repr=False)
    api_key_env: str = Field(default="", pattern=r"^[A-Z0-9_]*$")
    models: list[str] = []  # offered in the launch form; any other name works too
    prices: dict[str, Price] = {}
    options: dict[str, object] = {}  # added to every request, such as reasoning_effort

    @field_validator("base_url")
    @classmethod
    def _has_an_address(cls, url: str) -> str:
        parts = urlsplit(url)  # it and `port` raise ValueError
        if not parts.hostname or parts.port == 0:
            raise ValueError("no address")
        return url

    @property
    def host(self) -> str:
        """Safe to show: a URL can hold a password."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    def key(self) -> str:
        return os.environ.get(self.api_key_env, "").strip()

    def redact(self, text: str) -> str:
        # Local servers are given keys such as "none", which are also ordinary words.
        for secret in (self.key(), urlsplit(self.base_url).password or ""):
            text = text.replace(secret, "[key]") if len(secret) >= 8 else text
        return text


def configured() -> list[Endpoint]:
    """The default endpoint, if the environment names one, then those of endpoints.toml in the data folder."""
    tables: dict[str, object] = {}
    if os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_KEY"):
        tables[DEFAULT] = {
            "base_url": os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI_URL,
            "api_key_env": "OPENAI_API_KEY",
            "models": os.environ.get("OPENAI_MODEL", "").replace(",", " ").split(),
        }
    return [_endpoint(name, table) for name, table in (tables | _file()).items()]


def model_names() -> list[str]:
    """The configured models, as a run's settings name them."""
    return [
        model if endpoint.name == DEFAULT else f"{endpoint.name}:{model}"
        for endpoint in configured()
        for model in endpoint.models
    ]


def resolve(model: str) -> tuple[Endpoint, str]:
    """The endpoint that serves MODEL or ENDPOINT:MODEL, and its own name for the model."""
    endpoints = {endpoint.name: endpoint for endpoint in configured()}
    prefix, colon, rest = model.partition(":")
    if colon and prefix in endpoints:
        return endpoints[prefix], rest
    if DEFAULT in endpoints:
        return endpoints[DEFAULT], model
    if endpoints:
        raise Refused(f"Name the model as ENDPOINT:MODEL, with one of {', '.join(endpoints)}.", "code_models")
    raise Refused(
        "No model endpoint is set. Set OPENAI_BASE_URL and OPENAI_API_KEY, or name endpoints in "
        f"{settings.DATA_DIR / 'endpoints.toml'}.",
        "proposer",
    )


def cost_usd(model: str, tokens_in: int, tokens_out: int, tokens_cached: int = 0) -> float | None:
    try:
        endpoint, name = resolve(model)
    except Refused:
        return None
    if price := endpoint.prices.get(name):
        return (tokens_in * price.input + tokens_out * price.output) / 1e6
    at_provider = listed_cost_usd(name, tokens_in, tokens_out, tokens_cached, endpoint.base_url)
    return listed_cost_usd(name, tokens_in, tokens_out, tokens_cached) if at_provider is None else at_provider


def listed_cost_usd(
    model: str, tokens_in: int, tokens_out: int, tokens_cached: int = 0, url: str | None = None
) -> float | None:
    """From the list of prices that genai-prices carries. It uses no network."""
    from genai_prices import Usage, calc_price  # slow to import, and most commands never need it

    usage = Usage(input_tokens=tokens_in, output_tokens=tokens_out, cache_read_tokens=tokens_cached)
    try:
        return float(calc_price(usage, model, provider_api_url=url).total_price)
    except (LookupError, ValueError):
        return None


def _file() -> dict[str, object]:
    path = settings.DATA_DIR / "endpoints.toml"
    try:
        return tomllib.loads(read_source(path)) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise Refused(f"Cannot read {path}: {error}", "proposer") from None


def _endpoint(name: str, table: object) -> Endpoint:
    if not isinstance(table, dict):
        raise Refused(f"In endpoints.toml, {name} must be a table, as in [{name}].", "proposer")
    try:
        return Endpoint.model_validate(table | {"name": name})
    except ValidationError as invalid:
        # Never the value at fault: it may be a key in the wrong place.
        error = invalid.errors()[0]
        place = ".".join(map(str, error["loc"]))
        problem = "it must be like http://HOST:PORT/v1" if place == "base_url" else error["msg"]
        place += " (OPENAI_BASE_URL)" if (name, place) == (DEFAULT, "base_url") else ""
        raise Refused(f"The endpoint {name} has a bad {place}: {problem}.", "proposer") from None
