"""Replacing a store without deleting anything but its image. Work in place carries the rest over, or is refused."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np

from resizecli import paths
from resizecli.failures import describe
from resizecli.formats import registry
from resizecli.formats.interface import WriteOptions
from resizecli.formats.zarr import collections, ngff
from resizecli.formats.zarr.layout import Layout
from resizecli.formats.zarr.location import Json, Location
from resizecli.formats.zarr.ngff import ZarrHeader
from resizecli.formats.zarr.nodes import Node, StoredArray, parsing, read_node, stored_array
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import Raster

_METADATA_FILES = {"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"}
_CHUNK_FOLDER = re.compile("c|[0-9]+")
_UNFINISHED = re.compile(r"\.(__lock|[0-9a-f]{32}\.partial)$")  # as TensorStore and zarr-python name a chunk at first
_HOW_LEVELS_WERE_MADE = {"method", "version", "args", "kwargs"}
_FIELDS_OF_THE_OLD_LEVELS = {"coordinateTransformations", "type", "version", "metadata"}
_TABLES = "tables"


class OldStore:
    """The groups and arrays of the image that a store holds, with its label images. Each is known by its key."""

    def __init__(self, folder: Path, may_hold_several: bool = False) -> None:
        self.folder = folder
        self.groups: dict[str, Node] = {}
        self.levels: dict[str, list[Node]] = {}  # by the key of their image
        with _inspecting(folder):
            root = read_node(Location(self.folder))
            if root and root.array and len(stored_array(root).shape) > 1:
                self.levels[""] = [root]
            elif root and "multiscales" in ngff.ome_attributes(root):
                self._add_with_labels(root)
            elif root and may_hold_several and (images := collections.images_in(folder)):
                for image in filter(None, map(root.child, images)):
                    self._add_with_labels(image)
            else:
                what = "a plate, a collection or other Zarr data that is not one image"
                raise ResizeError(f"it is {what}; choose another output")
        self.version = root.version

    def _add_with_labels(self, image: Node) -> None:
        self._add_image(image)
        if (labels := image.child("labels")) and (listed := ngff.label_paths(labels)):
            self.groups[labels.location.key] = labels
            for label in filter(None, map(labels.child, listed)):
                self._add_image(label)

    def _add_image(self, group: Node) -> None:
        multiscale, *further = ngff.ome_attributes(group)["multiscales"]
        if further:
            raise ResizeError("it holds several images; choose another output")
        listed = dict.fromkeys(dataset["path"] for dataset in multiscale["datasets"])
        self.groups[group.location.key] = group
        self.levels[group.location.key] = [level for level in map(group.child, listed) if level]

    def other_paths(self) -> Iterator[str]:
        """Yield the files and folders that are no part of the image."""
        with _inspecting(self.folder):
            arrays = {node.location.key: stored_array(node) for nodes in self.levels.values() for node in nodes}
            parents = (parent for key in (*arrays, *self.groups) for parent in PurePosixPath(key).parents)
            groups = {*self.groups, *(f"{parent}/".removeprefix("./") for parent in parents)}
            for key in groups:
                for entry in _entries(self.folder / key):
                    path = key + entry.name
                    if f"{path}/" not in arrays and f"{path}/" not in groups and entry.name not in _METADATA_FILES:
                        yield path
            for key, array in arrays.items():
                yield from (key + path for path in _other_than_chunks(self.folder / key, array))


@contextmanager
def _inspecting(folder: Path) -> Iterator[None]:
    """Refuse to replace a store if it cannot be told what that would delete."""
    try:
        with parsing():
            yield
    except ResizeError as error:
        raise ResizeError(f"{folder} is not replaced, since ", *error.args) from error
    except OSError as error:
        raise ResizeError(f"{folder} is not replaced, since it cannot be read: {describe(error, folder)}") from error


def _other_than_chunks(folder: Path, array: StoredArray) -> Iterator[str]:
    pattern, waiting = array.file_pattern, [""]
    while waiting:
        for entry in _entries(folder / (key := waiting.pop())):
            path = key + entry.name
            if entry.is_dir(follow_symlinks=False) and _CHUNK_FOLDER.fullmatch(entry.name):
                waiting.append(f"{path}/")
            elif entry.is_symlink() and _CHUNK_FOLDER.fullmatch(entry.name):
                continue
            elif path not in _METADATA_FILES and not pattern.fullmatch(_UNFINISHED.sub("", path)):
                yield path


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if not paths.is_litter(entry.name))


def check_replaceable(folder: Path, in_place: bool, images: Sequence[str] = ()) -> None:
    """Refuse a store that is no image. Unless the work is in place, also refuse one that holds anything else.

    A store of several `images` may replace one that has no others.
    """
    old = OldStore(folder, may_hold_several=bool(images))
    others = iter(()) if in_place else (path for path in old.other_paths() if not (images and path == collections.OME))
    if other := next(others, None):
        raise ResizeError(f"{folder} holds {other}, which is no part of its image; move that, or choose another output")
    if images and (lost := set(collections.images_in(folder)) - set(images)):
        raise ResizeError(f"{folder} holds the image {min(lost)}, which the new store would not; choose another output")


def check_nothing_lost(folder: Path, image: Raster, options: WriteOptions) -> None:
    """Refuse an image whose store would lack something of the one in `folder`, if there is one."""
    if not registry.store_format(folder):
        return
    old, layout = OldStore(folder), Layout(image, options, Path())
    if lost := old.levels.keys() - {"", *(location.key for location, _, _ in layout.files)}:
        cause = f"{folder} holds the label image {min(lost)[:-1]}, which the new store would not"
        raise ResizeError(f"{cause}; move that, or choose another output")
    if options.in_place:
        if (options.zarr_version or options.shards) and old.version != layout.version:
            raise ResizeError("in place, a store keeps its version of Zarr; choose another output")
        _carried_paths(old, image, layout, options)
        if not options.strip and (name := next(_lost_metadata(old, image), None)):
            raise ResizeError(f"work in place would lose {name}; choose another output, or add ", option("strip", True))


def _lost_metadata(old: OldStore, image: Raster) -> Iterator[str]:
    attributes = ngff.ome_attributes(old.groups[""]) if old.groups else {}
    if not isinstance(image.header, ZarrHeader):
        if attributes:
            yield "its OME metadata"
    elif any(axis.orientation for axis in image.header.axes.values()):
        yield "the orientations of its axes"
    elif (attributes.get("omero") or {}).get("channels") and not image.header.omero and not image.colour:
        yield "the names and colours of its channels"


def _carried_paths(old: OldStore, image: Raster, layout: Layout, options: WriteOptions) -> list[str]:
    """Return what work in place takes from the old store, or refuse what would be untrue or have no place."""
    written = {location.key for location, _, _ in layout.files}
    groups = written - {array.stored.location.key for array in layout.arrays}
    keeps_size = isinstance(image.header, ZarrHeader) and image.size == image.header.size
    keeps_grid = keeps_size and np.array_equal(image.to_input, np.eye(4))
    carried = [path for path in sorted(old.other_paths()) if not (options.strip and path == _TABLES)]
    for path in carried:
        if path.removesuffix(PurePosixPath(path).name) not in groups or f"{path}/" in written:
            raise ResizeError(f"its {path} would have no place in the new store; move that, or choose another output")
        if not keeps_grid and registry.store_format(old.folder / path):
            way_out = (", or add ", option("strip", True), " to drop it") if path == _TABLES else ()
            cause = f"its {path} may count the old samples, and would then be untrue"
            raise ResizeError(f"{cause}; choose another output", *way_out)
    return carried


def carry_over(folder: Path, image: Raster, layout: Layout, options: WriteOptions, new: Path) -> list[Note]:
    """Copy the other files and attributes of the store in `folder` to the one in `new`, which will take its place."""
    old = OldStore(folder)
    for path in _carried_paths(old, image, layout, options):
        _copy(folder / path, new / path)
    if not options.strip:
        _merge_attributes(old, layout)
    _consolidate(old, Location(new))
    has_tables = os.path.lexists(folder / _TABLES)
    return [Note("metadata-dropped", "its tables are not kept")] if has_tables and options.strip else []


def _merge_attributes(old: OldStore, layout: Layout) -> None:
    kept = {key: group.attributes for key, group in old.groups.items()}
    for key, levels in old.levels.items():
        # A plain array becomes the first level of an image.
        kept |= {f"{key}{number}/": level.attributes for number, level in enumerate(levels)}
    for location, name, value in layout.files:
        if (attributes := kept.get(location.key)) and name == ".zattrs":
            location.write_json(name, _merged(attributes, value))
        elif attributes and name == "zarr.json":
            location.write_json(name, value | {"attributes": _merged(attributes, value.get("attributes", {}))})


def _consolidate(old: OldStore, new: Location) -> None:
    """Gather all of a store's metadata at its root, as zarr-python does, if the old store had it so."""
    folder, root = Path(new.root), Location(old.folder).read_json("zarr.json") or {}
    if root.get("consolidated_metadata"):
        keys = (path.parent.relative_to(folder).as_posix() for path in sorted(folder.glob("*/**/zarr.json")))
        nodes = {key: new.read_json(f"{key}/zarr.json") for key in keys}
        gathered = {"kind": "inline", "must_understand": False, "metadata": nodes}
        new.write_json("zarr.json", (new.read_json("zarr.json") or {}) | {"consolidated_metadata": gathered})
    elif (old.folder / ".zmetadata").exists():
        found = (path for path in sorted(folder.rglob(".z*")) if path.name in (".zgroup", ".zarray", ".zattrs"))
        files = {key: new.read_json(key) for key in (path.relative_to(folder).as_posix() for path in found)}
        new.write_json(".zmetadata", {"zarr_consolidated_format": 1, "metadata": files})


def _copy(old: Path, new: Path) -> None:
    """Copy a file, link or folder, over whatever a run that was stopped here has left."""
    if old.is_dir() and not old.is_symlink():
        new.mkdir(exist_ok=True)
        for each in old.iterdir():
            _copy(each, new / each.name)
    else:
        new.unlink(missing_ok=True)
        if paths.is_special(old):
            raise ResizeError(f"{old} is a pipe, socket or device; move it, or choose another output")
        shutil.copyfile(old, new, follow_symlinks=False)
        if not old.is_symlink():
            with new.open("r+b") as file:
                os.fsync(file.fileno())  # the original is about to be deleted
    shutil.copystat(old, new, follow_symlinks=False)


def _merged(old: Json, new: Json) -> Json:
    """Return new attributes, with those of the old ones that are not written anew."""
    rewritten = ngff.KNOWN_ATTRIBUTES - {"version", "_creator"}
    merged = _without(old, rewritten) | new
    if isinstance(old.get("ome"), dict) and "ome" in new:
        merged["ome"] = _merged(old["ome"], new["ome"])
    if "multiscales" in old and "multiscales" in new:
        (before,), (after,) = old["multiscales"], new["multiscales"]
        multiscale = _without(before, _FIELDS_OF_THE_OLD_LEVELS) | after
        if metadata := _without(before.get("metadata"), {*_HOW_LEVELS_WERE_MADE, "nodata"}) | after.get("metadata", {}):
            multiscale["metadata"] = metadata
        merged["multiscales"] = [multiscale]
    return merged


def _without(fields: object, names: set[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names} if isinstance(fields, dict) else {}
