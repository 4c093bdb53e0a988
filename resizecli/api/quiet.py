"""Keeping the libraries that we call from printing. What they have to say is in our notes and errors already."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LOGGERS = ("imagecodecs", "nibabel.global", "pydicom", "pydicom.pixels.decoders.base")
_IGNORE = ("ignore", None, Warning, re.compile(r"(pydicom|PIL|resizecli)\b"), 0)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Drop their warnings and log records until the block ends. This covers every thread, as decoders use several.

    Each block adds filters and removes only its own. `warnings.catch_warnings` would put the whole list back
    instead, which goes wrong when two threads do it at once.
    """

    def drop(record: logging.LogRecord) -> bool:
        return False

    filters: Any = warnings.filters
    filters.insert(0, _IGNORE)
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(drop)
    try:
        yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(drop)
        if _IGNORE in filters:  # the host may have reset them
            filters.remove(_IGNORE)
