"""The command's streams and its end. Data and JSON go to standard output, and all else to standard error."""

import errno
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from resizecli.messages import printable

CLOSED_PIPE = 141  # what a shell reports for any program that a closed pipe ends

WINDOWS = os.name == "nt"
at_abrupt_exit: list[Callable[[], object]] = []
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def tell(message: str) -> None:
    # A message that cannot be written, as on a full disk, is no reason to leave the files undone.
    with suppress(OSError), _stopping_at_closed_pipe():
        sys.stderr.write(printable(message) + "\n")  # in one piece, as several threads and runs may share it


def tell_error(message: str) -> None:
    tell(f"error: {message}")


def output(text: str) -> None:
    output_bytes(printable(text).encode(sys.stdout.encoding, "backslashreplace") + b"\n")


def output_json(record: dict[str, Any]) -> None:
    import json

    output(json.dumps(record))


def output_bytes(data: bytes) -> None:
    try:
        with _stopping_at_closed_pipe():
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    except OSError as error:
        tell_error(f"cannot write to standard output: {error.strerror}")
        stop(1)


@contextmanager
def _stopping_at_closed_pipe() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) or (WINDOWS and error.errno == errno.EINVAL):
            stop(CLOSED_PIPE)
        raise


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def stop(status: int) -> NoReturn:
    """Leave at once, without waiting for threads that are inside a codec, and without half-written files."""
    with suppress(ValueError):  # only the main thread may
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
    # A signal may come in the middle of an import, so import nothing. If it is not loaded, nothing was written.
    with suppress(KeyError, AttributeError):
        sys.modules["resizecli.storage.atomic"].discard_unfinished()
    with suppress(KeyError, AttributeError):
        sys.modules["resizecli.run.processes"].stop_all()
    for tidy in at_abrupt_exit:
        with suppress(Exception):
            tidy()
    os._exit(status)
