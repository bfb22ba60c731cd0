from typing import Any
from urllib.parse import urlsplit

from channels.auth import AuthMiddlewareStack
from channels.middleware import BaseMiddleware
from channels.routing import URLRouter
from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.urls import re_path

from search.consumers import RunConsumer


class SameOriginMiddleware(BaseMiddleware):  # type: ignore[misc]
    """Accepts the origins that forms are accepted from. Channels' own check allows any port of a host."""

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> Any:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        allowed = _is_ours(headers.get(b"origin", ""), headers.get(b"host", ""))
        return await (self.inner if allowed else WebsocketDenier.as_asgi())(scope, receive, send)


def _is_ours(origin: str, host: str) -> bool:
    try:
        return origin in settings.CSRF_TRUSTED_ORIGINS or (bool(host) and urlsplit(origin).netloc == host)
    except ValueError:
        return False


websocket_urlpatterns = [
    re_path(r"^ws/runs/(?P<run_id>[0-9]{1,18})/$", RunConsumer.as_asgi()),
    re_path("", WebsocketDenier.as_asgi()),
]
websocket_application = SameOriginMiddleware(AuthMiddlewareStack(URLRouter(websocket_urlpatterns)))
