"""`kernelweb sweep`: sends lost work again, and keeps runs' clocks. One is enough; two do no harm."""

import argparse
import signal
import threading
from contextlib import suppress

from django.conf import settings

from kernelweb.commands import UsageError
from search import sweeper


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(args: argparse.Namespace) -> int:
    if settings.EMBEDDED:
        raise UsageError("without KERNELWEB_REDIS_URL, `kernelweb serve` and `resume` do their own sweeping")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), sweeper.running():
        print(f"Sweeping every {settings.SWEEP_S:g} s.", flush=True)
        threading.Event().wait()
    return 0
