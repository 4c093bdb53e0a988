"""Telling when two paths lead to one file, whatever their spelling."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from resizecli.errors import ResizeError

_MOST_LINKS = 40


def real_folder(folder: str) -> str:
    """Return a folder's real name, with a separator at its end."""
    return os.path.join(os.path.realpath(folder), "")


def real_name(path: Path, real_folder: Callable[[str], str] = real_folder) -> str:
    """Return the path's name in its real folder."""
    name = path.name
    return real_folder(str(path).removesuffix(name)) + name


def real_names(path: Path, real_folder: Callable[[str], str] = real_folder) -> Iterator[str]:
    """Yield the path's real name, then each name that its symbolic links lead through."""
    step = real_name(path, real_folder)
    for _ in range(_MOST_LINKS):
        yield step
        if not os.path.islink(step):
            return
        folder, name = os.path.split(os.path.join(os.path.dirname(step), os.readlink(step)))
        step = real_folder(folder) + name


def steps_to(targets: Iterable[Path]) -> Iterator[Path]:
    """Yield the real name of each folder, link and file that the system passes on its way to some paths."""
    seen: set[Path] = set()
    waiting = [target.absolute() for target in targets]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            yield (step := Path(os.path.normpath(real_name(name))))
            waiting += [name.parent, step.parent]
            if os.path.islink(step):
                waiting.append(step.parent / step.readlink())


def replaces(written: Path, read: Path) -> bool:
    """Tell whether a new file named `written` would be what `read` leads to."""
    name = real_name(written)
    return any(same_name(name, other) for other in real_names(read))


def walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Yield all that is in a folder, at any depth, except our own unfinished files and what cannot be listed.

    Links are followed, but no folder is entered twice, and neither is one that holds `folder`.
    """
    root = folder.resolve()
    seen, waiting = {str(each) for each in (root, *root.parents)}, [(str(root), str(root))]
    while waiting:
        name, real = waiting.pop()
        with suppress(OSError), os.scandir(name) as entries:
            for entry in entries:
                if entry.name.startswith(".resizecli-"):
                    continue
                yield entry
                if is_folder(entry):
                    inner = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real, entry.name)
                    if inner not in seen:
                        seen.add(inner)
                        waiting.append((entry.path, inner))


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry is a folder or leads to one. Unless it is a link, that takes no system call."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def is_litter(name: str) -> bool:
    """Tell whether a file is one that file browsers leave in the folders that they show."""
    return name in (".DS_Store", "Thumbs.db", "desktop.ini") or name.startswith("._")


def identity(path: Path) -> tuple[int, int] | None:
    """Return what all links to a file share, or None if it is missing or its disk does not number files."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None


def same_file(first: Path, second: Path) -> bool:
    """Tell whether two paths are spellings of one file, or links to it."""
    known = identity(first)
    return (known is not None and known == identity(second)) or replaces(first, second)


def folded(name: str) -> str:
    """Return the name without the differences that some disks ignore: letter case and Unicode normalisation."""
    if name.isascii():
        return name.lower()
    from unicodedata import normalize

    return normalize("NFD", normalize("NFD", name).upper().casefold())


def same_name(first: str, second: str) -> bool:
    """Tell whether two real names, which need not exist yet, are one to the disk that would hold them."""
    if first == second or folded(first) != folded(second):
        return first == second
    folder = Path()  # the deepest on the way that exists
    so_far = Path()
    for one, other in zip(Path(first).parts, Path(second).parts, strict=True):
        if one != other and not _disk_equates(folder, one, other):
            return False
        so_far /= one
        if os.path.isdir(so_far):
            folder = so_far
    return True


def _disk_equates(folder: Path, one: str, other: str) -> bool:
    """Try two names in a scratch folder, since each disk, and even each folder, has rules of its own."""
    import tempfile

    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".resizecli-", dir=folder) as scratch:
        Path(scratch, one).touch()
        return os.path.lexists(Path(scratch, other))
    # The folder cannot be written, so only names that are there already matter.
    known = identity(folder / one)
    return known is not None and known == identity(folder / other)


def is_special(path: Path | os.DirEntry[str]) -> bool:
    """Tell whether a path leads to a pipe, socket or device. Opening one may wait for ever."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def refuse_special(path: Path) -> None:
    if is_special(path):
        raise ResizeError("it is a pipe, socket or device; save its data to a file first")
