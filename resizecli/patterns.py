"""Matching paths against the patterns of options such as --exclude."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from unicodedata import normalize


def matches(path: str | os.PathLike[str], patterns: Iterable[str]) -> bool:
    """Tell whether the end of a path matches any pattern, part by part, as `PurePath.match` does.

    Letter case does not count, and both kinds of slash separate, so that a pattern means the same on every system.
    A path is taken from its root, so `masks/*` also matches `a.png` in a current folder that is called `masks`.
    """
    for pattern in patterns:
        wanted, parts = _pattern_parts(pattern), _parts(os.path.abspath(path))
        if 0 < len(wanted) <= len(parts) and all(map(_part_matches, reversed(parts), reversed(wanted))):
            return True
    return False


def _part_matches(part: str, wanted: str) -> bool:
    return part == wanted or fnmatchcase(part, wanted)  # a name such as `scan [old]` may be typed as it is


@lru_cache(maxsize=256)
def _pattern_parts(pattern: str) -> list[str]:
    parts = _parts(pattern)
    return _parts(os.path.abspath(pattern.replace("\\", "/"))) if ".." in parts else parts


def _parts(path: str) -> list[str]:
    """Split a path. That of a root starts with an empty part, which ties an absolute pattern to the root."""
    first, *others = re.split(r"[/\\]+", normalize("NFC", path).casefold())
    return [part for part in [first] if part != "."] + [part for part in others if part not in ("", ".")]
