"""Any endpoint that speaks OpenAI's chat completions."""

from search.errors import Refused
from search.models import RunSettings
from search.proposers import endpoints
from search.proposers.base import Blocked, Proposer, Reply, Request


def call(request: Request) -> Reply:
    from search.proposers import openai_client  # the client takes a second to import

    try:
        endpoint, model = endpoints.resolve(request.model)
    except Refused as refusal:
        raise Blocked(str(refusal)) from None
    if model == endpoints.UNNAMED_MODEL:
        model = openai_client.only_model(endpoint)
    return openai_client.complete(endpoint, model, request)


def check(settings: RunSettings) -> None:
    if not settings.code_models or not all(settings.code_models):
        endpoints.resolve("")  # a missing endpoint is the first thing to mend
        raise Refused("Name the model that writes the kernels.", "code_models")
    for model in filter(None, [*settings.code_models, settings.idea_model]):
        endpoints.resolve(model)
        if settings.max_usd and endpoints.cost_usd(model, 1, 1) is None:
            raise Refused(
                f"{model} has no known price, so dollars cannot be capped. "
                "Give its price in endpoints.toml, or cap tokens instead.",
                "max_usd",
            )


PROPOSER = Proposer(
    summary="A model behind an OpenAI-compatible endpoint writes the ideas and the kernels.",
    call=call,
    cost_usd=endpoints.cost_usd,
    check=check,
)
