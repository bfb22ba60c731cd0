"""WebSockets to the application in this process, with a test client's cookies."""

from asgiref.sync import async_to_sync
from channels.testing import WebsocketCommunicator

from kernelweb.asgi import application

WAIT_S = 30


def socket_of(client, path, origin="http://testserver"):
    cookies = "; ".join(f"{name}={morsel.value}" for name, morsel in client.cookies.items())
    headers = {"host": "testserver", "cookie": cookies} | ({"origin": origin} if origin else {})
    return WebsocketCommunicator(application, path, [(k.encode(), v.encode()) for k, v in headers.items()])


@async_to_sync
async def is_accepted(client, path, **options):
    socket = socket_of(client, path, **options)
    accepted, _ = await socket.connect(WAIT_S)
    await socket.disconnect(timeout=WAIT_S)
    return accepted
