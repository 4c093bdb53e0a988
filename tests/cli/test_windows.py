"""What differs on Windows, by standing in for it. Its files are in tests/batch/test_two_runs.py."""

import os
from pathlib import Path

import pytest

from tests.batch.running import finish, pictures, with_stand_ins
from tests.support import run

HALF = ("--scale", "1/2")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures(Path("in [1]"), 2)


def test_wildcards_expand_for_every_command():
    finish("windows()", "resize", "in [1]/*.png", "-o", "out", *HALF)
    assert sorted(os.listdir("out")) == ["000.png", "001.png"]
    finish("windows()", "info", "out/00?.png")
    finish("windows()", "compare", "out/*.png")
    finish("windows()", "preview", "o*/*", "-o", "sheet.png")
    assert "no such file" in finish("windows()", "info", "out/*.jpg", status=1)
    assert "no such file" in run("info", "out/*.png", status=1).stderr


def test_a_real_name_wins_and_outputs_do_not_expand():
    os.rename("in [1]/001.png", "in [1]/00?.png")
    os.mkdir("out")
    finish("windows()", "resize", "in [1]/00?.png", "-o", "o*", *HALF)
    assert (os.listdir("o*"), os.listdir("out")) == (["00?.png"], [])


def test_a_pattern_to_exclude_does_not_expand():
    for name in ("a.png", "b.png"):
        Path(name).write_bytes(b"no picture")
    os.rename("in [1]/000.png", "in [1]/c.png")
    finish("windows()", "resize", "in [1]", "-o", "out", *HALF, "--exclude", "?.png")
    assert os.listdir("out") == ["001.png"]


def test_a_match_is_never_taken_for_an_option():
    os.rename("in [1]/000.png", "-a.png")
    finish("windows()", "info", "*.png")


def test_a_closed_pipe_ends_quietly():
    with with_stand_ins("windows()", "resize", "in [1]/000.png", "-o", "-", *HALF) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)
