"""Any failure as one line."""

import errno
import os
from pathlib import Path

from resizecli.errors import ResizeError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ADVICE = {
    errno.ENOSPC: "free some space, then run again with --skip-existing",
    errno.EDQUOT: "free some space, then run again with --skip-existing",
    errno.EACCES: "check the permissions",
    errno.ENOENT: "check the path",
    errno.ELOOP: "a symbolic link loops",
}


def describe(error: BaseException, source: Path, destination: Path | None = None) -> str:
    if isinstance(error, ResizeError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; set --max-memory to what is really free, or lower -j"
    if isinstance(error, OSError) and error.errno:
        cause = "a file stands in the way" if error.errno == errno.EEXIST else os.strerror(error.errno).lower()
        culprit = None if error.filename is None else Path(os.fsdecode(error.filename))
        if destination and (error.errno in _NO_ROOM or (culprit and _is_part_of(culprit, destination))):
            cause = f"cannot write {destination}: {cause}"
        elif culprit and culprit != source:
            cause = f"{culprit}: {cause}"
        return f"{cause}; {_ADVICE[error.errno]}" if error.errno in _ADVICE else cause
    detail = " ".join(str(error).split())[:200] or type(error).__name__
    if isinstance(error, ImportError) or "shared object" in detail:  # the latter is how LLVM fails to load
        return f"a library did not load ({detail}); check the installation, and any limit on memory"
    return f"the file seems damaged ({detail})"


def _is_part_of(path: Path, destination: Path) -> bool:
    return path.suffix == ".part" or destination.is_relative_to(path)
