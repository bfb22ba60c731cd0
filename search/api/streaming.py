"""Downloads that are sent as they are made."""

from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

_BLOCK_BYTES = 64 * 1024


def download(
    request: HttpRequest, chunks: Iterator[bytes], filename: str, content_type: str
) -> StreamingHttpResponse:
    # Under ASGI, Django would read a plain iterator to its end before it sent the first byte.
    content = _from_thread(chunks) if isinstance(request, ASGIRequest) else chunks
    disposition = content_disposition_header(as_attachment=True, filename=filename)
    return StreamingHttpResponse(content, content_type, headers={"Content-Disposition": disposition})


async def _from_thread(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while block := await sync_to_async(_next_block)(chunks):
        yield block


def _next_block(chunks: Iterator[bytes]) -> bytes:
    block = bytearray()
    for chunk in chunks:
        block += chunk
        if len(block) >= _BLOCK_BYTES:
            break
    return bytes(block)
