import os
from importlib import import_module

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kernelweb.settings")
_pages = get_asgi_application()
# Consumers import models, which only works once the line above has set Django up.
_sockets = import_module("search.routing").websocket_application
import_module("search.api.body_limit").install()

application = ProtocolTypeRouter({"http": _pages, "websocket": _sockets})
