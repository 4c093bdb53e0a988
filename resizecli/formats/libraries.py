"""The versions of optional libraries, found without importing them."""

import re
from contextlib import suppress
from importlib.util import find_spec


def is_at_least(library: str, version: str) -> bool:
    return _installed(library) >= _numbers(version)


def _installed(library: str) -> list[int]:
    """The library's version, which is empty if it is absent."""
    if find_spec(library):
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            return _numbers(metadata.version(library))
    return []


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
