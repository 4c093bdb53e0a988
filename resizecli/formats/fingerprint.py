"""Telling whether a run has the same inputs and settings as an earlier one."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from resizecli import __version__
from resizecli.formats import companions, registry, remote
from resizecli.formats.write_rule import WriteRule, stamp


def fingerprint(rule: WriteRule, description: str) -> str | None:
    """Return a short name for the work that `rule` guards, or None if its input or its settings are unknown."""
    if rule.source is None or rule.settings is None:
        return None
    with np.printoptions(floatmode="unique"):
        total = _hashed(f"{__version__} {rule.settings!r} {description}")
    for number, path in enumerate((rule.source, *rule.other_inputs)):
        # A sum does not depend on the order of a listing, which for a large store is too long to sort.
        total += sum(_hashed(f"{number} {line}") for line in _file_stamps(path))
    return f"{total % (1 << 96):024x}"


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="backslashreplace")).digest())


def _file_stamps(path: Path) -> Iterator[str]:
    """Yield the name, size and time of each file of an input. A URL has only its name."""
    yield remote.url_of(path) or os.path.realpath(path)
    if remote.url_of(path):
        return
    if not registry.store_format(path):
        yield from (f"{file.name} {stamp(file.stat())}" for file in companions.input_files(path))
        return
    for parent, folders, names in os.walk(os.path.realpath(path), followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".resizecli-")]
        for name in names:
            if not name.startswith(".resizecli-") and os.path.exists(file := os.path.join(parent, name)):
                yield f"{file} {stamp(os.stat(file))}"
