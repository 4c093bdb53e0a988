"""Choosing among the series of a DICOM folder. Importing this loads no codec."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from resizecli.formats import registry
from resizecli.formats.contents import Contents

if TYPE_CHECKING:
    from resizecli.formats.dicom.reader import Series

_MOST_LISTED = 20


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


def contents_of(series: "Series", images: Sequence["Series"]) -> Contents:
    return Contents(series.key, series.name, one_of_several=len(images) > 1)


def listing(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
