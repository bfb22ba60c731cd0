"""Writes a wheel. The same files always give the same bytes."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping


def build_wheel(name: str, version: str, tag: str, files: Mapping[str, bytes], metadata: str) -> bytes:
    """`files` are the package's, by their paths inside it; `metadata` is what follows Name and Version."""
    info = f"{name}-{version}.dist-info"
    pure = str(tag.endswith("-any")).lower()
    members = {f"{name}/{path}": content for path, content in sorted(files.items())}
    members[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}".encode()
    )
    members[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: kernelweb\nRoot-Is-Purelib: {pure}\nTag: {tag}\n".encode()
    )
    record = "".join(
        f"{path},sha256={_digest(content)},{len(content)}\n" for path, content in members.items()
    )
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for path, content in members.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100644 << 16
            wheel.writestr(member, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
