"""Data and JSON go to standard output, and everything else to standard error, a line at a time."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from resizecli.cli.process import WINDOWS, stop

CLOSED_PIPE = 141  # what a shell reports for any program that a closed pipe ends

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\udc80-\udcff]")


def printable(text: str) -> str:
    """Write control characters, and the bytes of a file name that are no text, as escapes."""
    return _CONTROL.sub(lambda found: repr(os.fsencode(found[0]))[2:-1], text)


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
