"""The command as a process: its start, signals and exit status."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

at_abrupt_exit: list[Callable[[], object]] = []


def main() -> NoReturn:
    # Collecting while modules load, and BLAS threads that nothing here uses, are a good part of a short run.
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: stop(128 + number))
    warnings.simplefilter("ignore")

    import logging

    from resizecli.cli.app import run

    logging.disable()  # libraries log what the one-line errors already say
    status = run(sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # everything is closed, and unloading the libraries would add a tenth to a short run


def stop(status: int) -> NoReturn:
    """Leave at once, without waiting for threads that are inside a codec, and without half-written files."""
    from resizecli.formats.atomic import discard_unfinished

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    discard_unfinished()
    for tidy in at_abrupt_exit:
        with suppress(Exception):
            tidy()
    os._exit(status)
