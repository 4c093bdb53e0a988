"""Paths: telling when two lead to one file, walking folders, matching patterns, and filling in templates."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

from resizecli.messages import ResizeError, Spelling, UsageError

TARGET_FIELDS = ("width", "height", "factor")  # those that tell the outputs of several targets apart

_FIELD = re.compile(r"\{(\w+)\}")
_MOST_LINKS = 40

# A batch keeps its paths as the text that a Path would give, since a Path is slow to make and to use.
AnyPath = str | Path


def is_bucket(location: str) -> bool:
    """Tell whether a location is that of an object or a prefix in a bucket."""
    return location.startswith(("s3://", "gs://"))


def check_bucket_name(url: str) -> None:
    bucket, *parts = url.partition("://")[2].split("/")
    if not bucket or ".." in parts:
        raise UsageError(f"{url} {'has .., which a bucket does not follow' if bucket else 'names no bucket'}")


def absolute(location: str) -> str:
    """Return a path that does not depend on the current folder. A URL stays as it is."""
    return location if "://" in location and not os.path.lexists(location) else str(Path(location).absolute())


@lru_cache(maxsize=8)
def prefix_of(*folders: str) -> str:
    """Return the text that comes before the name of a file in these nested folders. The first may be in a bucket."""
    if is_bucket(folders[0]):
        return f"{folders[0].rstrip('/')}/{Path(*folders[1:], 'a').as_posix()[:-1]}"
    return str(Path(*folders, "a"))[:-1]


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


def identity(path: str | Path) -> tuple[int, int] | None:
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


def refuse_special(*paths: Path) -> None:
    if any(map(is_special, paths)):
        raise ResizeError("it is a pipe, socket or device; save its data to a file first")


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


@lru_cache(maxsize=8)
def fields_in(template: str) -> frozenset[str]:
    return frozenset(_FIELD.findall(template))


def check_fields(spelt: Spelling, template: str, allowed: Sequence[str]) -> None:
    """Refuse a template with any other field, or a stray brace. `spelt` is the option that gave it."""
    if re.search("[{}]", filled(template, dict.fromkeys(allowed, ""))):
        names = [f"{{{name}}}" for name in allowed]
        raise UsageError(spelt, f": its only fields are {', '.join(names[:-1])} and {names[-1]}")


def filled(template: str, values: Mapping[str, str]) -> str:
    """Put in the values of fields. Braces within a value stay text."""
    parts = list(_template_parts(template))
    for at in range(1, len(parts), 2):
        parts[at] = values.get(parts[at], f"{{{parts[at]}}}")
    return "".join(parts)


@lru_cache(maxsize=8)
def _template_parts(template: str) -> tuple[str, ...]:
    """Return a template's text and the names of its fields, by turns."""
    return tuple(_FIELD.split(template))
