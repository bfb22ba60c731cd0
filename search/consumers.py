"""Streams a run's events. A client names the last one it has, as `?after=N`, and is sent all the rest."""

import asyncio
import json
import logging
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib.auth import get_user
from django.http import HttpRequest

from search import accounts
from search.engine import events
from search.models import Run
from search.views import nodes

logger = logging.getLogger(__name__)

MAX_EVENTS = 500  # in one message
MAX_UPDATE_BYTES = 512 * 1024  # Daphne refuses to send a message over 1 MiB.
POLL_S = 0.1
# With a channel layer a message wakes the feed, and polling only covers for one that was lost.
FALLBACK_POLL_S = 2.0
HEARTBEAT_S = 15.0
CLOSE_UNEXPECTED_MESSAGE = 4400
CLOSE_LOGGED_OUT = 4401
CLOSE_TRY_AGAIN = 4503


async def _each(sends: Iterable[Awaitable[None]]) -> None:
    """A send to a socket that is closing raises, which must not hold up the others."""
    await asyncio.gather(*sends, return_exceptions=True)


class Feed:
    """Reads one run's events once for all the sockets of this process that follow it."""

    def __init__(self, run_id: int) -> None:
        self.run_id = run_id
        self.sockets: set[RunConsumer] = set()
        self.wake = asyncio.Event()
        self.task = asyncio.create_task(self._pump())

    async def _pump(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(FALLBACK_POLL_S if settings.CHANNEL_LAYERS else POLL_S):
                    await self.wake.wait()
            self.wake.clear()
            try:
                await self._deliver()
            except Exception as error:  # The database may be restarting. Clients resume by themselves.
                logger.warning("could not read the events of run %s: %s", self.run_id, error)
                await _each(socket.close(CLOSE_TRY_AGAIN) for socket in self.sockets)

    async def _deliver(self) -> None:
        places = defaultdict(list)
        for socket in self.sockets:
            places[socket.after].append(socket)
        for after, sockets in places.items():
            text, number = await database_sync_to_async(self._read)(after)
            await _each(socket.offer(text, number) for socket in sockets)
            if number > after:
                self.wake.set()  # There may be more than one message holds.

    def _read(self, after: int) -> tuple[str, int]:
        max_events = MAX_EVENTS
        while True:
            update = nodes.update_after(self.run_id, after, max_events)
            text = json.dumps(update)
            if len(text) <= MAX_UPDATE_BYTES or len(update["events"]) == 1:
                return text, update["number"]
            max_events = len(update["events"]) // 2


_feeds: dict[int, Feed] = {}


class RunConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    feed: Feed | None = None
    after = 0
    sent_at: float | None = None
    checked_at = 0.0

    async def connect(self) -> None:
        run_id = int(self.scope["url_route"]["kwargs"]["run_id"])
        after = parse_qs(self.scope["query_string"].decode("latin-1")).get("after", ["0"])[0]
        last_event = await self._last_event(run_id) if await self._may_view() else None
        if last_event is None or not re.fullmatch("[0-9]{1,10}", after):
            await self.close()
            return
        self.after = min(int(after), last_event)
        if self.channel_layer:
            self.groups = [events.group_name(run_id)]  # Channels leaves these when the socket closes.
            await self.channel_layer.group_add(self.groups[0], self.channel_name)
        await self.accept()
        self.feed = _feeds[run_id] = _feeds.get(run_id) or Feed(run_id)
        self.feed.sockets.add(self)
        self.feed.wake.set()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        # Not in `disconnect`, which is skipped when the channel layer fails or the server cancels us.
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self.feed:
                self.feed.sockets.discard(self)
                if not self.feed.sockets:
                    _feeds.pop(self.feed.run_id).task.cancel()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        await self.close(CLOSE_UNEXPECTED_MESSAGE)

    async def run_wake(self, message: dict[str, Any]) -> None:
        if self.feed:
            self.feed.wake.set()

    async def offer(self, text: str, number: int) -> None:
        """Sends news at once, and an empty update now and then, by which a client knows the link is alive."""
        now = time.monotonic()
        if number == self.after and self.sent_at is not None and now - self.sent_at < HEARTBEAT_S:
            return
        if now - self.checked_at >= HEARTBEAT_S and not await self._may_view():
            await self.close(CLOSE_LOGGED_OUT)
            return
        self.after, self.sent_at = number, now
        await self.send(text)

    @database_sync_to_async  # type: ignore[untyped-decorator]
    def _may_view(self) -> bool:
        """Reads the session afresh, so that a logout or a closed account ends the stream."""
        self.checked_at = time.monotonic()
        session = self.scope["session"]
        request = HttpRequest()
        request.session = session.__class__(session.session_key)
        return accounts.can_view(get_user(request))

    @database_sync_to_async  # type: ignore[untyped-decorator]
    def _last_event(self, run_id: int) -> int | None:
        return Run.objects.filter(pk=run_id).values_list("last_event", flat=True).first()
