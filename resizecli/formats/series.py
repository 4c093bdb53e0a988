"""Choosing among the series of a DICOM folder, and making one input of many files. Importing this loads no codec."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from resizecli.formats import registry, slice_names
from resizecli.formats.files import Input, lacks_extra, module_of
from resizecli.messages import ResizeError

if TYPE_CHECKING:
    from resizecli.formats.dicom.series import Series


def is_dicom(path: Path) -> bool:
    """Tell whether a path is a DICOM file, or a folder that would be read as DICOM."""
    return not registry.store_format(path) if path.is_dir() else registry.is_part_of_folder(path)


def images_among(found: Sequence["Series"]) -> list["Series"]:
    return [series for series in found if not series.skipped]


def matching(images: Sequence["Series"], wanted: int | str) -> list["Series"]:
    """Return the series that have this number, or this name, or else this text in their description."""
    if isinstance(wanted, int):
        return [series for series in images if series.number == wanted]
    named = [series for series in images if series.name.casefold() == wanted.casefold()]
    return named or [series for series in images if _plain(wanted) in _plain(series.description or series.modality)]


def _plain(text: str) -> str:
    """Names have underscores where descriptions have spaces, and users type either."""
    return re.sub(r"[\s_]+", " ", text.casefold())


def series_in(path: Path, among: Sequence[Path] = ()) -> list["Series"]:
    """List the series of a DICOM folder or file, from their headers. Any files `among` stand for the folder's own."""
    found: list[Series] = module_of(registry.by_content(path)).series_in(path, among)
    return found


def joined_files(folders: Mapping[int, Input]) -> dict[int, tuple[Path, ...]]:
    """Move each series to the first folder that has a part of it. Return the files of the folders that change."""
    if len(folders) < 2 or lacks_extra(registry.by_content(folders[min(folders)].path)):
        return {}
    from resizecli.formats.dicom import series as dicom

    return dicom.joined_files({number: (folder.path, folder.slices) for number, folder in folders.items()})


def input_of(series: "Series", images: Sequence["Series"], folder: Input) -> Input:
    """Return the input that is one of a folder's series of images."""
    return folder._replace(series=series.name, one_of_several=len(images) > 1)


def own_files(source: Input) -> tuple[Path, ...]:
    """Return an input's files or folders. A series that shares its folder has only its own files."""
    if source.one_of_several:
        with suppress(ResizeError, OSError):  # Reading it fails in the same way.
            reader = module_of(registry.by_content(source.path))
            return tuple(reader.series_at(source.path, source.slices, source.series).headers)
    return source.files


def of_one_series(paths: Sequence[Path]) -> Input | None:
    """Return the input that these DICOM files or folders make, if they are all of one series of slices."""
    if len(paths) < 2 or not all(map(is_dicom, paths)):
        return None
    inner = (sorted(path.glob("[!.]*")) if path.is_dir() else [path] for path in paths)
    among = tuple(dict.fromkeys(file.absolute() for own in inner for file in own if not file.is_dir()))
    try:
        images = images_among(series_in(slice_names.common_folder(among), among)) if among else []
    except (ResizeError, OSError):  # reading the files one by one will say what is wrong
        return None
    if len(images) != 1:
        return None
    return input_of(images[0], images, Input.at(slice_names.common_folder(among))._replace(slices=among))
