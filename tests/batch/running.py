"""Folders to work on, and runs to interrupt."""

import subprocess
import sys
import time
from contextlib import contextmanager

from tests.support import noise, save_picture


def pictures(folder, count, shape=(24, 32, 3)):
    for number in range(count):
        save_picture(folder / f"{number:03}.png", noise(shape, "uint8", number), compress_level=0)
    return folder


def contents(folder):
    """Every file, hidden ones included."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def process(*arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    with subprocess.Popen([sys.executable, *map(str, arguments)], **options) as child:
        try:
            yield child
        finally:
            child.kill()


def started(*arguments, **options):
    """The pipes hold only a few JSON lines, so a long run cannot end before the test has acted."""
    return process("-m", "resizecli", *arguments, pipesize=4096, bufsize=0, **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)
