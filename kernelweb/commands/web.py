"""`kernelweb web`: Daphne alone, for a deployment whose workers and sweep are processes of their own."""

import argparse

from django.conf import settings

from kernelweb import server
from kernelweb.commands import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    server.add_address(parser)


def main(args: argparse.Namespace) -> int:
    if settings.EMBEDDED:
        raise UsageError("without KERNELWEB_REDIS_URL no run would move. Set it, or use `kernelweb serve`")
    listener = server.listen(args.host, args.port)
    address = server.address(listener)
    server.run(listener, lambda: print(f"KernelWeb is at {address}", flush=True))
    return 0
