"""Telling from names and first bytes which files must lie together to be read, where there is no folder to look in."""

import re
from typing import NamedTuple

from resizecli.formats import companions, registry, table
from resizecli.messages import ResizeError

_TEXT = (".txt", ".cls", ".caption", ".csv", ".tsv", ".md", ".xml", ".html", ".yaml", ".yml")
_DETACHED = (".nhdr", ".mhd")
_SERIES = re.compile(rb"\x20\0\x0e\0(?:UI..|..\0\0)([0-9]+\.[0-9.]+)", re.DOTALL)  # SeriesInstanceUID, at any depth
_BIDS_ROOT = "dataset_description.json"
_INHERITED = ("json", "bvec", "bval")

# An image and a file of its stem must lie together if what the one takes and what the other is add up to TOGETHER.
TOGETHER = 3
_TAKES_PARTS, _TAKES_JSON = 1, 2
_IS_JSON, _IS_PART = 1, 2


class Role(NamedTuple):
    """What a file may be to others."""

    stem: str  # the same for an image and all its files
    takes: int = 0  # not 0 if it may be an image
    gives: int = 0  # not 0 if it may be a part or a companion of an image
    tree: str | None = None  # a folder, from its own, that must stay whole
    series: tuple[bytes, ...] | None = None  # for DICOM, the series that it names


def needs_start(path: str) -> bool:
    """Tell whether a file's role depends on its first bytes."""
    name = path.rpartition("/")[2]
    if format := registry.by_name(name):
        return format.reads_folders or name.lower().endswith(_DETACHED)
    return not (name.lower().endswith(_TEXT) or _ending(name))


def role_of(name: str, start: bytes, is_in_archive: bool) -> Role:
    format, stem, lower = registry.by_name(name), stem_of(name), name.lower()
    if name in registry.stores().folder_markers or (name == _BIDS_ROOT and is_in_archive):
        return Role(stem, _TAKES_PARTS * (name != _BIDS_ROOT), tree="")
    if not format and _ending(name):
        return Role(stem, gives=_IS_JSON if lower.endswith(".json") else _IS_PART)
    if not format:
        try:
            format = registry.by_start(name, start)
        except ResizeError as error:
            return Role(stem, _TAKES_PARTS * isinstance(error, table.UnreadError))
    if format.reads_folders:
        return Role(stem, _TAKES_PARTS, series=tuple(_SERIES.findall(start)))
    names_own_data = rf"[=:]\s*(\./)?{re.escape(stem)}(\.nhdr|\.mhd)?\.z?raw(\.gz)?\s*$"
    has_other_data = lower.endswith(_DETACHED) and not re.search(names_own_data, start.decode(errors="replace"), re.M)
    tree = "" if has_other_data or lower.endswith((".vms", ".vmu")) else stem if lower.endswith(".mrxs") else None
    takes_json = format.name in (*companions.SCAN_FORMATS, "tiff") or companions.is_bids_name(name)
    return Role(stem, _TAKES_JSON if takes_json else _TAKES_PARTS, _IS_PART * registry.is_data_name(name), tree)


def as_caption(role: Role) -> Role:
    """Return the role of a file that is renamed with the image of its stem."""
    return role if role.takes else role._replace(gives=_IS_PART)


def stem_of(name: str) -> str:
    """Return a name without all the endings that images and their files have: that of a.tif.aux.xml is a."""
    if not (registry.by_name(name) or _ending(name)):
        name = name.rpartition(".")[0] or name
    while suffix := registry.split_name(name)[1] or _ending(name):
        name = name[: -len(suffix)]
    return name or "data"  # FSL's bvecs and bvals belong to the image of this name.


def _ending(name: str) -> str:
    if name.lower().endswith(".raw.gz"):
        return name[-len(".raw.gz") :]
    ending = companions.ENDING.search(name)  # It takes in .raw and .zraw, which look like world files.
    return ending[0] if ending else ""


def is_data(name: str) -> bool:
    """Tell whether a name is that of the bare samples of a detached header."""
    return name.lower().endswith((".raw", ".zraw", ".raw.gz"))


def may_be_inherited(name: str, scan: str) -> bool:
    """Tell whether a file in a BIDS scan's folder, or in one above it, may be needed to read the scan."""
    stem, _, ending = name.rpartition(".")
    *entities, suffix = registry.split_name(scan)[0].split("_")
    *its_entities, its_suffix = stem.split("_")
    return name == _BIDS_ROOT or (ending in _INHERITED and its_suffix == suffix and set(its_entities) <= set(entities))
