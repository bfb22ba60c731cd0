"""Bounds every request's body while it arrives.

Daphne stores a whole body, and Twisted parses an upload in memory, before Django hears of the request. So
without this a stranger could fill the disk, whatever the routes' own limits.
"""

import json
from typing import Any

from daphne import http_protocol

from search.evidence import MAX_RUN_FILE_BYTES

MAX_BYTES = 4 * 2**20
MAX_UPLOAD_BYTES = MAX_RUN_FILE_BYTES + 2**20


class _LimitedRequest(http_protocol.WebRequest):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, parsePOSTFormSubmission=False)
        self._received_bytes = 0
        self._refused = False

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)
        self._check(length or 0)

    def handleContentChunk(self, data: bytes) -> None:
        self._received_bytes += len(data)  # a chunked body declares no length
        self._check(self._received_bytes)
        if not self._refused:
            super().handleContentChunk(data)

    def requestReceived(self, *arguments: Any) -> None:
        if not self._refused:
            super().requestReceived(*arguments)

    def _check(self, size_bytes: int) -> None:
        is_upload = (self.getHeader(b"content-type") or b"").lower().startswith(b"multipart/form-data")
        limit_bytes = MAX_UPLOAD_BYTES if is_upload else MAX_BYTES
        if size_bytes <= limit_bytes or self._refused:
            return
        self._refused = True
        message = f"The request is over the server's limit of {limit_bytes // 2**20} MiB."
        body = json.dumps({"status": "too_large", "message": message, "field": ""})
        head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
        self.channel.write(f"HTTP/1.1 413 Content Too Large\r\n{head}\r\n\r\n{body}".encode())
        self.channel.loseConnection()


def install() -> None:
    """Daphne has no setting for this. It looks the class up for each connection, however it was started."""
    http_protocol.WebRequest = _LimitedRequest
