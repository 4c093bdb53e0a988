"""Finding the pictures and volumes among the files and folders that a user named."""

import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from resizecli.errors import ResizeError, missing_extra
from resizecli.formats import companions, files, registry
from resizecli.formats.contents import Contents
from resizecli.formats.failures import describe
from resizecli.formats.format import Format
from resizecli.formats.paths import is_special, real_name, refuse_special

_MOST_ROUTES = 100  # through one link; folders that link to one another have more than could ever be walked


class Input(NamedTuple):
    path: Path  # a file, a store, or a folder of DICOM files or of slices
    subfolder: str = ""  # where it lies under the folder that was named
    named: bool = False
    error: str | None = None
    holds_series: bool = False  # it is a folder of DICOM files
    nested: bool = False  # such a folder lies below the one that was named
    contents: Contents | None = None


class Finder:
    def __init__(self, recursive: bool = False, avoided: Path | None = None) -> None:
        self._recursive = recursive
        self._avoided = avoided.stat() if avoided and os.path.isdir(avoided) else None
        self._followed = Counter[str]()  # how often each link has led to a folder
        self.passed_over = 0
        self.notes: dict[object, str] = {}  # why inputs were passed over; the first of each kind

    def find(self, paths: Iterable[Path]) -> Iterator[Input]:
        for path in paths:
            if not os.path.isdir(path):
                yield Input(_header_of(path) or path, named=True, error=_fault_of_named(path))
                continue
            if registry.store_format(path):
                yield Input(path, named=True)
                continue
            found = False
            for item in self._walk(path, "", []):
                found = True
                yield item
            if not found:
                hint = "" if self._recursive else "; -r looks in subfolders too"
                yield Input(path, error=f"the folder holds no pictures or volumes{hint}")

    def _walk(self, folder: Path, subfolder: str, ancestors: list[os.stat_result]) -> Iterator[Input]:
        try:
            status = folder.stat()
            if any(os.path.samestat(status, ancestor) for ancestor in ancestors):
                yield Input(folder, error="this symbolic link loops back to a folder that holds it")
                return
            if ancestors and self._is_avoided(folder):
                return
            if ancestors and folder.is_symlink():
                self._followed[link := real_name(folder)] += 1
                if self._followed[link] == _MOST_ROUTES + 1:
                    yield Input(
                        folder, error=f"over {_MOST_ROUTES} routes lead through this symbolic link; remove some"
                    )
                if self._followed[link] > _MOST_ROUTES:
                    return
            subfolders = []
            has_series = False
            unknown = data_files = 0
            with os.scandir(folder) as entries:
                for entry in entries:
                    path = folder / entry.name
                    if entry.name.startswith(".resizecli-"):
                        continue
                    if not (is_file := _is_file(entry)) and os.path.isdir(entry):
                        if not (store := registry.store_format(path)):
                            subfolders.append(entry.name)
                        elif not self._is_avoided(path) and self._is_found(path, store):
                            yield Input(path, subfolder)
                    elif entry.name.startswith("._") or (not is_file and is_special(entry)):
                        unknown += 1
                    elif (format := registry.by_name(entry.name)) and not format.reads_folders:
                        if self._is_found(path, format) and not _header_of(path):
                            for data in companions.data_files(path):
                                data_files += not registry.by_name(data.name)
                            yield Input(path, subfolder)
                    elif any(companions.images_of(path)):
                        continue  # it goes with its image
                    elif registry.unread_format(entry.name):
                        yield Input(path, subfolder)
                    elif not os.path.exists(entry):
                        yield Input(path, error="this symbolic link is broken, or loops")
                    elif registry.is_part_of_folder(path):
                        has_series = True
                    else:
                        unknown += 1
        except OSError as error:
            yield Input(folder, error=describe(error, folder))
            return
        self.passed_over += max(0, unknown - data_files) + (0 if self._recursive else len(subfolders))
        if has_series:
            yield Input(folder, os.path.dirname(subfolder), holds_series=True, nested=bool(subfolder))
        for name in sorted(subfolders) if self._recursive else ():
            yield from self._walk(folder / name, os.path.join(subfolder, name), [*ancestors, status])

    def _is_avoided(self, folder: Path) -> bool:
        return self._avoided is not None and os.path.samestat(folder.stat(), self._avoided)

    def _is_found(self, path: Path, format: Format) -> bool:
        """Tell whether a file or store that nobody named is an input. If it is not, count it as passed over."""
        suffixes = format.found_by_signature
        if suffixes and path.name.lower().endswith(suffixes) and not registry.has_signature(path, format):
            self.passed_over += 1
            return False
        if format.found_only_with_extra and format.extra and files.lacks_extra(format):
            self.pass_over(format, f"{path}: passed over: {missing_extra(format.name.upper(), format.extra[0])}")
            return False
        return True

    def pass_over(self, kind: object, note: str) -> None:
        self.passed_over += 1
        self.notes.setdefault(kind, note)


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry is a plain file, and not even a link to one. The listing answers without a system call."""
    return entry.is_file(follow_symlinks=False)


def _fault_of_named(path: Path) -> str | None:
    try:
        refuse_special(path)
        if "*" in str(path) or "?" in str(path):
            path.stat()
    except ResizeError as error:
        return describe(error, path)
    except OSError as error:
        if error.errno == errno.EINVAL:  # what Windows says of a wildcard
            return "no file matches this pattern; check the path"
    return None


def _header_of(path: Path) -> Path | None:
    """The header whose data this is, so that `*` and `find` make one job of a pair."""
    if header := companions.header_of(path) or next(companions.images_of(path), None):
        return header
    if registry.by_name(path.name) and not registry.is_data_name(path.name):
        return None
    stems = (path.name[:at] for at, letter in enumerate(path.name) if letter == "." and at)
    headers = (path.parent / (stem + suffix) for stem in stems for suffix in ("", ".nhdr", ".mhd", ".NHDR", ".MHD"))
    return next((header for header in headers if path in companions.data_files(header)), None)
