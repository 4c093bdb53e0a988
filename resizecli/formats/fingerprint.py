"""Telling whether a run has the same inputs and settings as an earlier one."""

import hashlib
import os
from itertools import chain

import numpy as np

from resizecli import __version__
from resizecli.formats import remote
from resizecli.formats.stamps import file_stamps
from resizecli.formats.write_rule import WriteRule


def fingerprint(rule: WriteRule, description: str) -> str | None:
    """Return a short name for the work that `rule` guards, or None if its input or its settings are unknown."""
    if rule.source is None or rule.settings is None:
        return None
    with np.printoptions(floatmode="unique"):
        total = _hashed(f"{__version__} {rule.settings!r} {description}")
    for number, path in enumerate((rule.source, *rule.other_inputs)):
        # A sum does not depend on the order of a listing, which for a large store is too long to sort.
        lines = chain([remote.url_of(path) or os.path.realpath(path)], file_stamps(path))
        total += sum(_hashed(f"{number} {line}") for line in lines)
    return f"{total % (1 << 96):024x}"


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="backslashreplace")).digest())
