"""Ending the process at once, on a signal or a closed pipe."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

WINDOWS = os.name == "nt"

at_abrupt_exit: list[Callable[[], object]] = []

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def stop(status: int) -> NoReturn:
    """Leave at once, without waiting for threads that are inside a codec, and without half-written files."""
    with suppress(ValueError):  # only the main thread may
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
    # A signal may come in the middle of an import, so import nothing. If it is not loaded, nothing was written.
    with suppress(KeyError, AttributeError):
        sys.modules["resizecli.formats.atomic"].discard_unfinished()
    with suppress(KeyError, AttributeError):
        sys.modules["resizecli.batch.processes"].stop_all()
    for tidy in at_abrupt_exit:
        with suppress(Exception):
            tidy()
    os._exit(status)
