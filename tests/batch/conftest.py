import json
from typing import NamedTuple

import pytest

from tests.support import run


class Result(NamedTuple):
    output: str
    messages: str

    @property
    def records(self):
        return [json.loads(line) for line in self.output.splitlines()]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a command line in `tmp_path`, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def running(line, *more, status=0):
        result = run(*line.split(), *more, status=status)
        return Result(result.stdout.decode(), result.stderr)

    return running
