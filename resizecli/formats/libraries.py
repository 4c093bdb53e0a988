"""The versions of optional libraries, found without importing them."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec


def is_at_least(library: str, version: str) -> bool:
    return _installed(library) >= _numbers(version)


@contextmanager
def hidden(library: str, version: str) -> Iterator[None]:
    """Make `library` fail to import meanwhile, if it is of this version and not yet imported."""
    if library in sys.modules or _installed(library) != _numbers(version):
        yield
        return
    sys.modules[library] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        sys.modules.pop(library, None)


def _installed(library: str) -> list[int]:
    """The library's version, which is empty if it is absent."""
    if find_spec(library):
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            return _numbers(metadata.version(library))
    return []


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
