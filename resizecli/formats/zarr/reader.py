"""Reading a store's header: an OME-Zarr image, or a plain array."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from resizecli.arrays import Shape
from resizecli.formats.interface import ReadOptions
from resizecli.formats.zarr import ngff
from resizecli.formats.zarr.chunks import ZarrSamples, notes_on_chunks
from resizecli.formats.zarr.location import Json, Location
from resizecli.formats.zarr.ngff import Axis, ZarrHeader
from resizecli.formats.zarr.nodes import Node, StoredArray, parsing, read_node, stored_array
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.model import units
from resizecli.model.raster import MOST_CHANNELS, AxesGuess, Level, Measurement, Raster
from resizecli.model.space import Geometry, compose
from resizecli.paths import walk
from resizecli.sources.source import Source

_FILES_FOR_THE_TIME = 2000
_MOST_LABEL_IMAGES = 1000
_MOST_NAMED = 5
_SAME_PLACE = 1e-3  # of a sample
_MAY_BE_Z = re.compile(r"(none|dim_?\d+|depth|planes?|slices?|sections?)?", re.IGNORECASE)  # of an axis's name


def is_store(root: Path | str) -> bool:
    """Tell whether a store can be opened at a path or a URL."""
    with suppress(ResizeError), parsing():
        return read_node(Location(root)) is not None
    return False


def read(store: Path | str, options: ReadOptions, part: str = "") -> Raster:
    if isinstance(store, Path):
        root = Location(store.absolute(), opened=_time_on_disk(store if store.is_file() else store / part))
    else:
        root = Location(store, opened=time.time_ns())
    root = root.child(part) if part else root
    with parsing():
        node = read_node(root)
        if node is None:
            with closing(root.files()) as files:
                if files.forbids_absent_files:
                    raise ResizeError("the server answers 403 Forbidden for its metadata; check the URL and any login")
            raise ResizeError("there is no Zarr store here; expected a zarr.json, .zgroup or .zarray under it")
        if node.array:
            return _plain_array(node, options)
        group = _image_group(node)
        # bioformats2raw keeps the source's OME-XML beside the image.
        return read_group(group, () if group is node else other_groups(node, ["0"]))


def label_image(header: ZarrHeader, path: str) -> Raster:
    """Read one of the label images that a store lists."""
    with parsing():
        return replace(read_group(header.node.required_child(f"labels/{path}")), labels=True)


def _image_group(node: Node) -> Node:
    """Return the one image of a group, or refuse it and name a part that can be read."""
    attributes = ngff.ome_attributes(node)
    if "multiscales" in attributes:
        return node
    if "plate" in attributes:
        example = f"{attributes['plate']['wells'][0]['path']}/0"
        raise ResizeError(f"it is a plate; resize it to a .zarr, or name its fields, such as {example} in it")
    if "well" in attributes:
        example = attributes["well"]["images"][0]["path"]
        raise ResizeError(f"it is a well of a plate; resize it to a .zarr, or name its fields, such as {example} in it")
    if "bioformats2raw.layout" in attributes:
        if node.child("1"):
            raise ResizeError("it holds several images, in folders numbered from 0; resize it to a .zarr, or name one")
        return node.required_child("0")
    names = attributes.get("labels") or node.location.folders()
    example = f", such as {', '.join(names[:_MOST_NAMED])}" if names else ""
    raise ResizeError(f"it is a Zarr group that is no image; name an image or an array in it{example}")


def _plain_array(node: Node, options: ReadOptions) -> Raster:
    array = stored_array(node)
    names = (node.array or {}).get("dimension_names") or node.attributes.get("_ARRAY_DIMENSIONS") or ()
    letters, guess = _plain_axes(array.shape, [str(name) for name in names], options)
    samples = ZarrSamples(array)
    size = {letter: array.shape[letters.index(letter)] for letter in "XYZ" if letter in letters}
    header = ZarrHeader(node, {}, size, _shards_of(array, letters), others=other_attributes(node))
    return Raster(samples, letters, "zarr", pass_order="ZYX", guess=guess, header=header, notes=notes_on_chunks(array))


def _plain_axes(shape: Shape, names: list[str], options: ReadOptions) -> tuple[str, AxesGuess | None]:
    """Return a letter for each axis of a plain array, and the doubt that its names leave."""
    letters = ngff.letters_of([Axis(name) for name in names])
    if len(letters) == len(shape) and {"X", "Y"} <= set(letters):
        unsure = [at for at, name in enumerate(names) if shape[at] > 1 and _MAY_BE_Z.fullmatch(name)]
        if "Z" in letters or not unsure:
            return letters, None
        return letters, AxesGuess(f"{letters[: unsure[-1]]}Z{letters[unsure[-1] + 1 :]}", letters, settled_by=2)
    if len(shape) == 3 and shape[2] <= MOST_CHANNELS < shape[0] and options.array_rank < 3:
        return "YXC", None
    letters = "ZYX"[-len(shape) :].rjust(len(shape), "Q")
    if math.prod(shape[:-2]) == 1:
        return letters, None
    return letters, AxesGuess.of_array(shape, "ZYX", settled_by=3 if math.prod(shape[:-3]) == 1 else None)


@parsing()
def read_group(node: Node, beside: Iterable[str] = ()) -> Raster:
    """Read a group that is an image. `beside` names what lies outside it in the store."""
    attributes = ngff.ome_attributes(node)
    multiscale, *further = attributes["multiscales"]
    paths = [dataset["path"] for dataset in multiscale["datasets"]]
    array = stored_array(node.required_child(paths[0]))
    listed = ngff.level_axes(multiscale, 0, len(array.shape))
    letters = ngff.letters_of(listed)
    axes = dict(zip(letters, listed, strict=True))
    labels = node.child("labels")
    label_paths = ngff.label_paths(labels)
    if len(label_paths) > _MOST_LABEL_IMAGES:
        advice = "name one of its levels, to read that alone"
        raise ResizeError(f"it lists over {_MOST_LABEL_IMAGES:,} label images; {advice}")
    rendering = attributes.get("omero")
    channels = [dict(channel) for channel in rendering.get("channels") or ()] if rendering else []
    windows = [ngff.window_of(channel) for channel in channels]
    has_unread_directions = any(axis.orientation for axis in listed) and ngff.stated_directions(axes) is None
    header = ZarrHeader(
        node,
        axes,
        {letter: array.shape[letters.index(letter)] for letter in "XYZ" if letter in letters},
        _shards_of(array, letters),
        level_count=len(paths),
        name=multiscale.get("name"),
        omero=rendering if channels else None,
        image_label=dict(attributes.get("image-label") or {}),
        label_paths=label_paths,
        others=(
            *beside,
            *other_attributes(node),
            *other_groups(node, [*paths, "labels"]),
            *(other_groups(labels, label_paths, "labels/") if labels else ()),
            *(["the axes' orientations"] if has_unread_directions else []),
            *(["its further multiscale images"] if further else []),
        ),
    )
    time = axes.get("T")
    time_step = time.scale * second if time and (second := units.seconds(time.unit)) else None
    image = Raster(
        ZarrSamples(array),
        letters,
        "zarr",
        pass_order="ZYX",
        levels=tuple(_levels(node, multiscale, array, letters)),
        geometry=_geometry(axes),
        labels="image-label" in attributes,
        nodata=_nodata(multiscale),
        header=header,
        notes=notes_on_chunks(array),
        measurement=Measurement(window=windows[0] if len(windows) == 1 else None, time_step=time_step),
    )
    is_assumed = image.space.is_placed and image.size.get("Z", 1) > 1 and ngff.stated_directions(axes) is None
    image = image.with_measurement(is_orientation_assumed=is_assumed)
    return _as_picture(replace(image, header_warnings=tuple(_warnings(image, axes))), header, channels)


def _time_on_disk(store: Path) -> int:
    """Return the time now, or that of a newer file in the store, since a file server's clock may be ahead of ours."""
    times = [time.time_ns(), *([store.stat().st_mtime_ns] if store.is_file() else [])]
    for entry in islice(walk(store), _FILES_FOR_THE_TIME):
        with suppress(OSError):
            times.append(entry.stat().st_mtime_ns)
    return max(times)


def _shards_of(array: StoredArray, letters: str) -> dict[str, tuple[int, int]]:
    if array.chunk == array.file_extent:
        return {}
    return dict(zip(letters, zip(array.chunk, array.file_extent, strict=True), strict=True))


def other_attributes(node: Node, known: Iterable[str] = ()) -> tuple[str, ...]:
    names = {*node.attributes, *ngff.ome_attributes(node)} - ngff.KNOWN_ATTRIBUTES - set(known)
    return tuple(f"the attribute {name}" for name in sorted(names))


def other_groups(node: Node, read_paths: Iterable[str], prefix: str = "") -> list[str]:
    used = {path.strip("/").partition("/")[0] for path in read_paths}
    return [f"the group {prefix}{name}" for name in node.location.folders() if name not in used and name[0] != "."]


def _geometry(axes: Mapping[str, Axis]) -> Geometry | None:
    spatial = [letter for letter in "XYZ" if letter in axes]
    lengths = {letter: units.millimetres(axes[letter].unit) for letter in spatial if axes[letter].scale}
    calibrated = "".join(letter for letter, length in lengths.items() if length)
    if not calibrated:
        return None
    affine = ngff.affine_of(axes) * np.array([[lengths.get(letter) or 1] for letter in "XYZ1"])
    if len(calibrated) < len(spatial):
        return Geometry(affine, placed=False, calibrated=calibrated)
    stated = ngff.stated_directions(axes)
    return Geometry(compose(ngff.TO_RAS if stated is None else stated, affine) + 0.0, calibrated=calibrated)


def _warnings(image: Raster, axes: Mapping[str, Axis]) -> Iterator[Note]:
    if image.measurement.is_orientation_assumed:
        yield Note("orientation-assumed", "OME-Zarr names no directions, so x, y and z are taken for LPS")
    for unit in dict.fromkeys(str(axes[letter].unit) for letter in image.size if axes[letter].unit):
        if not units.millimetres(unit):
            yield Note("unusual-unit", f"the unit {unit} is unknown, so it gives no spacing")


def _nodata(multiscale: Json) -> float | None:
    metadata = multiscale.get("metadata")
    marker = metadata.get("nodata") if isinstance(metadata, dict) else None
    return None if marker is None else float(marker)


def _as_picture(image: Raster, header: ZarrHeader, channels: list[Json]) -> Raster:
    """Make channels that are called red, green and blue the samples of a pixel."""
    names, place, dtype = ngff.names_of(channels), image.axes.find("C"), image.samples.dtype
    for (colour, alpha), usual in ngff.PICTURE_CHANNELS.items():
        if names == usual and place >= 0 and image.samples.shape[place] == len(usual):
            others = image.axis_layout([at for at in range(len(image.axes)) if at != place])
            picture = replace(image.arranged([*others, ("S", place)]), colour=colour, alpha=alpha)
            says_more = header.omero and channels != ngff.picture_omero(usual, dtype)["channels"]
            return replace(picture, header=replace(header, omero=header.omero if says_more else None, depth=dtype))
    return image


def _levels(node: Node, multiscale: Json, full: StoredArray, letters: str) -> Iterator[Level]:
    """Yield the smaller levels that start where the image does."""
    axes = ngff.level_axes(multiscale, 0, len(letters))
    for number, dataset in enumerate(multiscale["datasets"][1:], 1):
        pairs = list(zip(letters, axes, ngff.level_axes(multiscale, number, len(letters)), strict=True))
        factors = {letter: small.scale / (axis.scale or math.inf) for letter, axis, small in pairs if letter in "XYZ"}
        lines_up = all(_lines_up(axis, small) for _, axis, small in pairs)
        if lines_up and min(factors.values()) >= 1 and max(factors.values()) > 1:
            steps = [factors.get(letter, 1) for letter in letters]
            yield Level(factors, partial(_level_samples, node, dataset["path"], full, steps))


def _lines_up(full: Axis, small: Axis) -> bool:
    # Many writers give every level the image's own translation, although their means of blocks share its corner.
    shift = small.translation - full.translation
    return shift == 0 or abs(shift - (small.scale - full.scale) / 2) <= _SAME_PLACE * abs(full.scale)


def _level_samples(node: Node, path: str, full: StoredArray, steps: list[float]) -> Source:
    advice = "leave out ", option("draft")
    with parsing():
        array = stored_array(node.required_child(path))
        sizes = zip(array.shape, full.shape, steps, strict=True)
        if array.dtype != full.dtype or any(abs(small - large / step) >= 1 for small, large, step in sizes):
            raise ResizeError(f"its level {path} does not agree with its scale and type; ", *advice)
    if notes_on_chunks(array) and not notes_on_chunks(full):
        raise ResizeError(f"its level {path} has no chunk, as when writing was interrupted; ", *advice)
    return ZarrSamples(array)
