"""Any failure as one line."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from resizecli.errors import ResizeError, one_line
from resizecli.formats.codec_errors import check_memory
from resizecli.wording import Part, Spelling, for_command, option

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ADVICE = {
    errno.ENOSPC: "free some space, then run again with --skip-existing",
    errno.EDQUOT: "free some space, then run again with --skip-existing",
    errno.EACCES: "check the permissions",
    errno.ENOENT: "check the path",
    errno.ELOOP: "a symbolic link loops",
}


def describe(error: BaseException, source: Path, destination: Path | None = None) -> str:
    """Return the cause of a failure and what to try, as the command says it."""
    return for_command(_explanation(error, source, destination))


@contextmanager
def errors_prefixed_with(
    name: object, destination: Path | None = None, kind: type[ResizeError] = ResizeError
) -> Iterator[None]:
    """Turn whatever goes wrong with a file into an error that names it."""
    try:
        yield
    except Exception as error:
        raise kind(f"{name}: ", *_explanation(error, Path(str(name)), destination)) from error


def _explanation(error: BaseException, source: Path, destination: Path | None) -> Sequence[Part]:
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
        if destination and (error.errno in _NO_ROOM or (culprit and _is_part_of(culprit, destination))):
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
