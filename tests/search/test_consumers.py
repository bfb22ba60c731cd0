import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from asgiref.sync import sync_to_async

from search import accounts, consumers, engine
from search.views import nodes
from tests.support.runs import admitted_run, drive, finished_run
from tests.support.sockets import WAIT_S, is_accepted, socket_of


@pytest.fixture
def web(client, transactional_db):
    client.force_login(accounts.owner())
    return client


@pytest.fixture
def run(transactional_db):
    return admitted_run()


@asynccontextmanager
async def following(client, run, after):
    socket = socket_of(client, f"/ws/runs/{run.pk}/?after={after}")
    assert (await socket.connect(WAIT_S))[0]
    try:
        yield socket
    finally:
        await socket.disconnect(timeout=WAIT_S)


async def updates_until(socket, number):
    updates = [await socket.receive_json_from(WAIT_S)]
    while updates[-1]["number"] < number:
        updates.append(await socket.receive_json_from(WAIT_S))
    return updates


def numbers(updates):
    return [event["number"] for update in updates for event in update["events"]]


async def closing_code(socket):
    while (message := await socket.receive_output(WAIT_S))["type"] != "websocket.close":
        pass
    return message["code"]


@pytest.mark.asyncio
async def test_updates_carry_every_event_once_and_add_up_to_the_whole_tree(web, run):
    async with following(web, run, run.last_event) as early:
        ended = await sync_to_async(drive)(run)
        async with following(web, run, 3) as late:
            live, caught_up = (
                await updates_until(early, ended.last_event),
                await updates_until(late, ended.last_event),
            )
    assert numbers(live) == list(range(run.last_event + 1, ended.last_event + 1))
    assert numbers(caught_up) == list(range(4, ended.last_event + 1))
    whole = await sync_to_async(nodes.snapshot)(ended)
    assert {node["id"]: node for update in live for node in update["nodes"]} == {
        n["id"]: n for n in whole["nodes"]
    }
    assert live[-1]["best"] == whole["best"] == f"b{ended.best_id}"
    assert not consumers._feeds


@pytest.mark.asyncio
async def test_a_long_backlog_comes_in_bounded_pieces_with_no_child_before_its_parent(web, monkeypatch):
    monkeypatch.setattr(consumers, "MAX_UPDATE_BYTES", 2000)
    ended = await sync_to_async(finished_run)()
    async with following(web, ended, 0) as socket:
        updates = await updates_until(socket, ended.last_event)
    assert max(len(json.dumps(update)) for update in updates) <= 2000
    assert numbers(updates) == list(range(1, ended.last_event + 1))
    known = {nodes.ROOT}
    for update in updates:
        known |= {node["id"] for node in update["nodes"]}
        assert {node["parent"] for node in update["nodes"]} <= known


@pytest.mark.asyncio
async def test_with_a_channel_layer_an_event_wakes_the_socket_without_a_poll(web, run, settings, monkeypatch):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
    monkeypatch.setattr(consumers, "FALLBACK_POLL_S", 3600)
    async with following(web, run, run.last_event) as socket:
        assert (await socket.receive_json_from(WAIT_S))["events"] == []
        await sync_to_async(engine.pause)(run)
        assert (await socket.receive_json_from(WAIT_S))["events"][-1]["data"]["state"] == "paused"


@pytest.mark.asyncio
async def test_a_number_from_the_future_still_gets_the_next_events(web, run):
    async with following(web, run, 10**9) as socket:
        paused = await sync_to_async(engine.pause)(run)
        assert numbers(await updates_until(socket, paused.last_event))[0] == run.last_event + 1


@pytest.mark.asyncio
async def test_any_message_from_a_client_closes_its_socket(web, run):
    async with following(web, run, 0) as socket:
        await socket.send_to("hello")
        assert await closing_code(socket) == consumers.CLOSE_UNEXPECTED_MESSAGE


@pytest.mark.asyncio
async def test_a_logout_ends_the_stream_at_the_next_heartbeat(web, run, monkeypatch):
    monkeypatch.setattr(consumers, "HEARTBEAT_S", 0)
    async with following(web, run, run.last_event) as socket:
        await socket.receive_json_from(WAIT_S)
        await sync_to_async(web.logout)()
        async with asyncio.timeout(WAIT_S):
            assert await closing_code(socket) == consumers.CLOSE_LOGGED_OUT


@pytest.mark.asyncio
async def test_a_database_that_fails_tells_clients_to_try_again(web, run, monkeypatch):
    monkeypatch.setattr(nodes, "update_after", lambda *arguments: 1 / 0)
    async with following(web, run, 0) as socket:
        assert await closing_code(socket) == consumers.CLOSE_TRY_AGAIN


@pytest.mark.asyncio
async def test_a_socket_that_cannot_be_written_to_does_not_disturb_the_others(web, run):
    async def broken(text):
        raise ConnectionError

    async with following(web, run, run.last_event) as dying:
        await dying.receive_json_from(WAIT_S)
        (consumer,) = consumers._feeds[run.pk].sockets
        consumer.send = broken
        async with following(web, run, run.last_event) as healthy:
            for act in (engine.pause, engine.resume):
                changed = await sync_to_async(act)(run)
                assert numbers(await updates_until(healthy, changed.last_event))[-1] == changed.last_event


def test_only_the_dashboards_own_origin_may_open_a_socket(web, run, settings):
    settings.CSRF_TRUSTED_ORIGINS = ["https://kernels.example"]
    path = f"/ws/runs/{run.pk}/"
    ours = ["http://testserver", "https://kernels.example"]
    others = ["http://testserver:3000", "https://elsewhere.example", "null", "http://[", None]
    assert [origin for origin in ours + others if is_accepted(web, path, origin=origin)] == ours


def test_an_unknown_run_or_a_malformed_number_is_refused(web, run):
    assert not is_accepted(web, f"/ws/runs/{run.pk + 1}/")
    assert not is_accepted(web, f"/ws/runs/{run.pk}/?after=-1")
