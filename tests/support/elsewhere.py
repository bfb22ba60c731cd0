"""Run files as another installation would have written them."""

import io
import json
import lzma
import uuid

from search import evidence


def lines_of(run):
    return [json.loads(line) for line in lzma.decompress(b"".join(evidence.export_run(run))).splitlines()]


def foreign_lines(run):
    """Under a new uid, so that the same database can import them."""
    lines = lines_of(run)
    lines[1]["uid"] = str(uuid.uuid4())
    return lines


def file_of(lines):
    return io.BytesIO(lzma.compress("\n".join(map(json.dumps, lines)).encode(), preset=0))
