import json
from typing import NamedTuple

import pytest

from resizecli.cli.app import run


class Result(NamedTuple):
    output: str
    messages: str

    @property
    def records(self):
        return [json.loads(line) for line in self.output.splitlines()]


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run a command line in this process and in `tmp_path`, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def running(line, *more, status=0):
        returned = run([*line.split(), *map(str, more)])
        result = Result(*capfd.readouterr())
        assert returned == status, result.messages
        return result

    return running
