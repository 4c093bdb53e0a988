"""Refusing a file that is past our limits or that a library cannot read, and turning any failure into one line."""

import errno
import logging
import mmap
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from resizecli.messages import Part, ResizeError, Spelling, damaged, for_command, one_line, option

# These limits keep a small file's header and metadata from costing much time or memory.
MOST_METADATA_BYTES = 32 << 20  # once inflated
MOST_PARTS = 10_000  # chunks, boxes or segments, beside those that hold frames
MOST_FRAMES = 100_000  # of an animation, or data files of a volume
MOST_LEVELS = 64  # of XML's elements

# Generous guesses at a codec's working memory: a multiple of the samples, and room for its threads.
_DECODER_FACTOR, _ENCODER_FACTOR, _SPARE_BYTES = 8, 32, 64 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ADVICE = {
    errno.ENOSPC: "free some space, then run again with --skip-existing",
    errno.EDQUOT: "free some space, then run again with --skip-existing",
    errno.EACCES: "check the permissions",
    errno.ENOENT: "check the path",
    errno.ELOOP: "a symbolic link loops",
}

_Item = TypeVar("_Item")

_listening = threading.local()


class PastLimitError(ResizeError):
    """The file is refused for its counts or lengths, although it may be sound."""


def counted(parts: Iterable[_Item], what: str, most: int = MOST_PARTS) -> Iterator[_Item]:
    """Pass the parts on, and refuse the file at the first that is one too many."""
    for count, part in enumerate(parts, 1):
        check_count(count, what, most)
        yield part


def check_count(count: int, what: str, most: int = MOST_PARTS) -> None:
    if count > most:
        raise PastLimitError(f"it is past the limit of {most:,} {what}; save it anew with another program")


def _overhear(logger: logging.Logger, level: int, message: object, *values: object, **settings: Any) -> None:
    heard = getattr(_listening, logger.name, None)
    if heard is None:
        logger.log(level, message, *values, **settings)
    else:
        heard.append(str(message) % values if values else str(message))


@cache
def _tap(library: str) -> None:
    """Replace a logger's methods. A handler would hear nothing once logging is turned off, as the command does."""
    logger = logging.getLogger(library)
    for method, level in (("warning", logging.WARNING), ("error", logging.ERROR)):
        setattr(logger, method, partial(_overhear, logger, level))


# The next three are classes, which cost half the calls of generators. Every picture passes through them.


class hearing_warnings:
    """Give a list that gets the warnings and errors that `library` logs on this thread, in place of the log."""

    def __init__(self, library: str) -> None:
        self._library = library

    def __enter__(self) -> list[str]:
        _tap(self._library)
        self._outer, self._heard = getattr(_listening, self._library, None), list[str]()
        setattr(_listening, self._library, self._heard)
        return self._heard

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        setattr(_listening, self._library, self._outer)


class decoding(AbstractContextManager[object]):
    """Refuse the file if the library that reads `what`, which holds `nbytes` of samples, raises.

    Libraries raise anything on bad data, even KeyError. So keep our own logic out of the block.
    """

    def __init__(self, what: str, nbytes: int = 0) -> None:
        self._what, self._nbytes = what, nbytes

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, ResizeError | MemoryError | ImportError):
            return
        if not isinstance(error, OSError) or error.errno in (None, errno.EINVAL):  # EINVAL comes from a wild seek.
            check_memory(_DECODER_FACTOR * self._nbytes)
            raise damaged(f"{self._what} cannot be read ({one_line(error)})") from error


class encoding(AbstractContextManager[object]):
    """Raise MemoryError if that is why an encoder of `nbytes` of samples fails."""

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_from_codec = isinstance(error, OSError | RuntimeError | ValueError) and not isinstance(error, ResizeError)
        if is_from_codec and not getattr(error, "errno", None):
            check_memory(_ENCODER_FACTOR * self._nbytes)


def check_memory(nbytes: int = 0) -> None:
    """Raise MemoryError unless `nbytes` more could be had. Many codecs report a failed allocation as bad data."""
    try:
        mmap.mmap(-1, nbytes + _SPARE_BYTES, access=mmap.ACCESS_COPY).close()  # untouched, so it costs nothing
    except (OSError, OverflowError) as error:
        raise MemoryError from error


def describe(error: BaseException, source: str | Path, destination: str | Path | None = None) -> str:
    """Return the cause of a failure and what to try, as the command says it."""
    return for_command(_explanation(error, Path(source), destination))


@contextmanager
def errors_prefixed_with(
    name: object, destination: Path | None = None, kind: type[ResizeError] = ResizeError
) -> Iterator[None]:
    """Turn whatever goes wrong with a file into an error that names it."""
    try:
        yield
    except Exception as error:
        raise kind(f"{name}: ", *_explanation(error, Path(str(name)), destination)) from error


def _explanation(error: BaseException, source: Path, destination: str | Path | None) -> Sequence[Part]:
    """Explain a failure. With RESIZECLI_DEBUG=1, this also prints the traceback."""
    if os.environ.get("RESIZECLI_DEBUG") == "1":
        import traceback

        traceback.print_exception(error)
    if isinstance(error, ResizeError):
        return error.args
    if _is_lack_of_memory(error):
        fewer = Spelling("-j", "jobs")
        return "out of memory; set ", option("max_memory"), " to what is really free, or lower ", fewer
    if isinstance(error, OSError) and error.errno:
        cause = "a file stands in the way" if error.errno == errno.EEXIST else os.strerror(error.errno).lower()
        culprit = None if error.filename is None else Path(os.fsdecode(error.filename))
        if destination and (error.errno in _NO_ROOM or (culprit and _is_part_of(culprit, Path(destination)))):
            cause = f"cannot write {destination}: {cause}"
        elif culprit and culprit != source:
            cause = f"{culprit}: {cause}"
        return [f"{cause}; {_ADVICE[error.errno]}" if error.errno in _ADVICE else cause]
    detail = one_line(error)
    if isinstance(error, ImportError):
        return [f"a library did not load ({detail}); check the installation, and any limit on memory"]
    return [
        f"internal error in resizecli ({type(error).__name__}: {detail}); "
        "please report it, with what the same command prints when RESIZECLI_DEBUG=1 is set"
    ]


def _is_lack_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):  # as from a thread that cannot start, or from any codec
        try:
            check_memory()
        except MemoryError:
            return True
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def _is_part_of(path: Path, destination: Path) -> bool:
    return path.suffix == ".part" or destination.is_relative_to(path)
