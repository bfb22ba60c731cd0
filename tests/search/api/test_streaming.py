from asgiref.sync import async_to_sync
from django.test import AsyncRequestFactory

from search.api.streaming import download


def test_under_asgi_the_first_bytes_are_sent_before_the_rest_are_made():
    blocks = iter([bytes([number]) * 100_000 for number in range(3)])
    response = download(AsyncRequestFactory().get("/"), blocks, 'a "b".bin', "application/x-test")

    async def first_block():
        return await anext(aiter(response))

    assert async_to_sync(first_block)() == bytes(100_000)
    assert len(list(blocks)) == 2
    assert response["Content-Disposition"] == 'attachment; filename="a \\"b\\".bin"'
