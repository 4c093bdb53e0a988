"""What appears on a terminal."""

import os
import pty
import signal
from contextlib import suppress

from tests.batch.running import pictures, started

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


def on_terminal(*arguments, interrupt_at=None, **environment):
    """The exit status, and everything shown."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"} | environment
    shown = b""
    with started("resize", *arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as child:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # how Linux says that it has closed
            while data := terminal.read(4096):
                shown += data
                if interrupt_at and interrupt_at.encode() in shown:
                    child.send_signal(signal.SIGINT)
                    interrupt_at = None
        return child.wait(), shown.decode()


def test_a_first_run_explains_its_wait_and_shows_a_bar(tmp_path):
    source = pictures(tmp_path / "in", 3)
    (source / "[red]bad.png").write_text("no picture")
    command = (source, "-o", tmp_path / "out", "--scale", 0.5, "--kernel", "nearest", "--overwrite")
    cache = str(tmp_path / "cache")
    status, shown = on_terminal(*command, RESIZECLI_CACHE=cache)
    assert status == 1
    assert shown.count("compiling kernels") == 1
    assert "resizing 4 files" in shown
    assert "[red]bad.png: not a picture" in shown
    assert shown.rindex(HIDE_CURSOR) < shown.rindex(SHOW_CURSOR) < shown.index("resized 3 files, 1 failed")
    assert "compiling" not in on_terminal(*command, RESIZECLI_CACHE=cache)[1]


def test_ctrl_c_gives_the_cursor_back(tmp_path):
    command = (pictures(tmp_path / "in", 50, (300, 300, 3)), "-o", tmp_path / "out", "--scale", 8, "--compression", 9)
    status, shown = on_terminal(*command, interrupt_at=HIDE_CURSOR)
    assert status == 130
    assert shown.rindex(HIDE_CURSOR) < shown.rindex(SHOW_CURSOR)
    assert "Traceback" not in shown


def test_binary_data_stays_off_the_terminal(tmp_path):
    status, shown = on_terminal(pictures(tmp_path, 1) / "000.png", "-o", "-", "--scale", 2)
    assert status == 2
    assert shown == "error: -o - would write binary data to the terminal; redirect it, or name a file\r\n"
    assert on_terminal("-", "-o", tmp_path / "out", "--scale", 2)[0] == 2
