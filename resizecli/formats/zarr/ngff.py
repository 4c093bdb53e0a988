"""OME-NGFF's metadata: axes, the place of each level, and channels. Versions 0.4 and 0.5 are written."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.formats.zarr.location import Json
from resizecli.formats.zarr.nodes import Node
from resizecli.frozen import record, replace
from resizecli.messages import ResizeError
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import CHANNEL_NAMES, Channel, Colour, FormatHeader, Raster, window_between
from resizecli.model.units import millimetres
from resizecli.steps.pixels import white

VERSIONS = {2: "0.4", 3: "0.5"}  # by the version of Zarr
TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # NGFF names no directions, and ngff-zarr gives ITK's LPS as x, y and z

# The attributes that are read and written anew.
KNOWN_ATTRIBUTES = {"ome", "version", "multiscales", "omero", "image-label", "_creator", "_ARRAY_DIMENSIONS"}

AXIS_TYPES = {"t": "time", "c": "channel", "x": "space", "y": "space", "z": "space"}

_TYPES_BY_NAME = AXIS_TYPES | {"time": "time", "channel": "channel"}
_RAS_DIRECTIONS = {
    "left-to-right": (1, 0, 0),
    "right-to-left": (-1, 0, 0),
    "posterior-to-anterior": (0, 1, 0),
    "anterior-to-posterior": (0, -1, 0),
    "inferior-to-superior": (0, 0, 1),
    "superior-to-inferior": (0, 0, -1),
}
_WINDOWS = "the channels' display windows"
_DIGITS = 14  # drops the error of going through millimetres
PICTURE_CHANNELS: dict[tuple[Colour, bool], tuple[str, ...]] = {  # by colour and alpha
    ("grey", True): ("grey", "alpha"),
    ("rgb", False): ("red", "green", "blue"),
    ("rgb", True): ("red", "green", "blue", "alpha"),
}
_COLOURS = {"red": 0xFF0000, "green": 0x00FF00, "blue": 0x0000FF}
_WHITE = 0xFFFFFF


class Axis(NamedTuple):
    """Sample i lies at `translation + i * scale`, in `unit`."""

    name: str
    type: str | None = None
    unit: str | None = None
    scale: float = 1.0
    translation: float = 0.0
    orientation: str | None = None  # as RFC 4 names it, such as left-to-right

    def at(self, step: float, offset: float) -> "Axis":
        """Return the axis of samples that lie at `offset + i * step` among these."""
        return self._replace(scale=self.scale * step, translation=self.translation + self.scale * offset)


@record(eq=False)
class ZarrHeader(FormatHeader):
    node: Node
    axes: Mapping[str, Axis]  # by letter, for the full-size level
    size: Mapping[str, int]
    shards: Mapping[str, tuple[int, int]]  # if it has any, the length of a chunk and of a shard along each axis
    level_count: int = 1
    name: str | None = None
    omero: Json | None = None  # the names, colours and windows of the channels
    depth: DType | None = None  # of a picture, whose values may be scaled when its type changes
    image_label: Json = field(default_factory=dict)  # a label image's colours and properties
    label_paths: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # the names of attributes and groups that no output keeps

    @property
    def named_channels(self) -> Sequence[Channel]:
        return [_channel_of(entry) for entry in self.omero["channels"]] if self.omero else ()

    @property
    def format_only_metadata(self) -> Sequence[str]:
        spatial = [axis for letter, axis in self.axes.items() if letter in "XYZ"]
        held = {
            "the scales that have no unit": any(axis.scale != 1 and not millimetres(axis.unit) for axis in spatial),
            CHANNEL_NAMES: self.omero,
            _WINDOWS: self.omero and len(self.omero["channels"]) > 1,
            "the labels' colours and properties": self.image_label.keys() & {"colors", "properties"},
            f"the label images ({', '.join(self.label_paths)})": self.label_paths,
        }
        return [*(name for name, value in held.items() if value), *self.others]

    def keeping(self, policy: Policy) -> "ZarrHeader":
        return replace(
            self,
            name=self.name if policy.keeps("zarr key", "name") else None,
            omero=policy.filtered("zarr key", self.omero) or None,
            image_label={key: value for key, value in self.image_label.items() if policy.keeps("zarr key", key)},
        )

    def made_true(self, image: Raster) -> tuple["ZarrHeader", Sequence[str]]:
        if self.omero and self.depth is not None and self.depth != image.samples.dtype:
            return replace(self, omero=None), [_WINDOWS]
        return replace(self, omero=self.omero and _with_default_plane(self.omero, image)), ()

    def windowed(self) -> "ZarrHeader":
        window = {"window": {"min": 0, "max": 255, "start": 0, "end": 255}}
        changed = self.omero and self.omero | {"channels": [each | window for each in self.omero["channels"]]}
        return replace(self, omero=changed, depth=None)


def ome_attributes(node: Node) -> Json:
    """Return a node's OME metadata, which version 0.5 keeps under a key of its own."""
    found: Json = node.attributes.get("ome", node.attributes)
    if not str(version := found.get("version", "0.5")).startswith("0.5") and "ome" in node.attributes:
        raise ResizeError(f"it is OME-Zarr {version}, and only versions up to 0.5 are read; convert it to 0.5")
    return found


def label_paths(labels: Node | None) -> tuple[str, ...]:
    """Return the label images that the group `labels` lists."""
    return tuple(dict.fromkeys(map(str, ome_attributes(labels).get("labels", ())))) if labels else ()


def level_axes(multiscale: Json, level: int, rank: int) -> list[Axis]:
    """Return the axes of one level, with its own transformations and those of the whole image."""
    listed = multiscale.get("axes") or "tczyx"[-rank:]  # before 0.3 they were always these, and in 0.3 only names
    axes = [Axis(each) if isinstance(each, str) else _axis(each) for each in listed]
    if len(axes) != rank:
        raise ResizeError(f"its metadata has {len(axes)} axes for an array of {rank}; the store is damaged")
    for holder in (multiscale["datasets"][level], multiscale):
        for step in holder.get("coordinateTransformations") or ():
            axes = _transformed(axes, step)
    return axes


def _axis(entry: Json) -> Axis:
    stated = entry.get("orientation")
    orientation = stated.get("value") if isinstance(stated, dict) else stated
    return Axis(str(entry["name"]), entry.get("type"), entry.get("unit"), orientation=orientation and str(orientation))


def stated_directions(axes: Mapping[str, Axis]) -> Array | None:
    """Return the map from the store's coordinates to RAS, if x, y and z name three different directions of a body."""
    to_ras = np.eye(4)
    for column, letter in enumerate("XYZ"):
        to_ras[:3, column] = _RAS_DIRECTIONS.get(str(axes[letter].orientation), 0) if letter in axes else 0
    return to_ras if to_ras.any(axis=0).all() and to_ras.any(axis=1).all() else None


def _transformed(axes: list[Axis], step: Json) -> list[Axis]:
    if (kind := step["type"]) == "identity":
        return axes
    if kind not in ("scale", "translation") or kind not in step:
        raise ResizeError(f"its {kind} transformation is not read; only lists of scales and translations are")
    pairs = list(zip(axes, map(float, step[kind]), strict=True))
    if not all(math.isfinite(value) for _, value in pairs):
        raise ResizeError(f"its {kind} is {step[kind]}; the store is damaged")
    if kind == "scale":
        return [axis._replace(scale=axis.scale * by, translation=axis.translation * by) for axis, by in pairs]
    return [axis._replace(translation=axis.translation + by) for axis, by in pairs]


def letters_of(axes: Sequence[Axis]) -> str:
    """Return a letter for each axis, from its type or else its name."""
    types = [axis.type or _TYPES_BY_NAME.get(axis.name.lower()) for axis in axes]
    names = [axis.name.upper() for axis, kind in zip(axes, types, strict=True) if kind == "space"]
    if len(names) > 3:
        raise ResizeError(f"it has {len(names)} axes of space, and at most three can be resized")
    spatial = iter(names if set(names) == set("XYZ"[: len(names)]) else "ZYX"[3 - len(names) :])
    letters = ""
    for kind in types:
        letter = next(spatial) if kind == "space" else {"time": "T", "channel": "C"}.get(str(kind), "Q")
        letters += "Q" if letter in letters else letter
    return letters


def affine_of(axes: Mapping[str, Axis]) -> Array:
    """Return the map from the index (x, y, z, 1) to the store's coordinates."""
    affine = np.eye(4)
    for row, letter in enumerate("XYZ"):
        if letter in axes:
            affine[row, row], affine[row, 3] = axes[letter].scale or 1, axes[letter].translation
    return affine


def multiscale_of(levels: Sequence[Sequence[Axis]]) -> Json:
    """Describe a pyramid whose arrays are called 0, 1 and so on."""
    named = [{"name": axis.name, "type": axis.type, "unit": axis.unit} for axis in levels[0]]
    return {
        "axes": [{key: value for key, value in axis.items() if value} for axis in named],
        "datasets": [
            {
                "path": str(number),
                "coordinateTransformations": [
                    {"type": kind, kind: [float(f"{getattr(axis, kind):.{_DIGITS}g}") + 0.0 for axis in axes]}
                    for kind in ("scale", "translation")
                ],
            }
            for number, axes in enumerate(levels)
        ],
    }


def as_attributes(version: int, metadata: Json) -> Json:
    """Return a group's attributes, with OME metadata where this version of Zarr has it."""
    number = {"version": VERSIONS[version]}
    if version == 3:
        return {"ome": number | metadata}
    versioned: Json = {
        key: metadata[key] | number for key in ("omero", "image-label", "plate", "well") if key in metadata
    }
    if "multiscales" in metadata:
        versioned["multiscales"] = [each | number for each in metadata["multiscales"]]
    return metadata | versioned


def _channel_of(entry: Json) -> Channel:
    label, colour = entry.get("label"), re.fullmatch("#?([0-9a-fA-F]{6})", str(entry.get("color")))
    return Channel(None if label is None else str(label), int(colour[1], 16) if colour else None)


def window_of(entry: Json) -> tuple[float, float] | None:
    """Return the values that a channel shows as black and as its full colour."""
    window = _window_fields(entry)
    return window_between(window.get("start", 0), window.get("end", 0))


def _window_fields(entry: Json) -> Json:
    return {key: value for key, value in (entry.get("window") or {}).items() if isinstance(value, int | float)}


def names_of(entries: list[Json]) -> tuple[str, ...]:
    return tuple(str(entry.get("label")).lower() for entry in entries)


def picture_omero(names: tuple[str, ...], dtype: DType) -> Json:
    window = (0, white(dtype))
    entries = [_entry(Channel(name), window) | {"active": name != "alpha"} for name in names]
    return {"channels": entries, "rdefs": {"model": "color"}}


def omero_for(image: Raster, old: Json | None) -> Json | None:
    """Return the channels' names, colours and windows to write. `old` are those of the image's own store."""
    names = image.colour and PICTURE_CHANNELS.get((image.colour, image.alpha))
    if names and not (old and names_of(old["channels"]) == names):
        return picture_omero(names, image.samples.dtype)
    if old:
        kept = {key: value for key, value in old.items() if key != "version"}
        kept["channels"] = [_completed(entry, image) for entry in old["channels"]]
        return kept
    if channels := image.named_channels:
        return {"channels": [_entry(channel, _usual_window(image)) for channel in channels]}
    if image.measurement.window and not set(image.axes) & set("CS"):
        return {"channels": [_entry(Channel("0"), image.measurement.window)]}
    return None


def _entry(channel: Channel, window: tuple[float, float]) -> Json:
    low, high = map(float, window)
    colour = _COLOURS.get(str(channel.name).lower(), _WHITE) if channel.colour is None else channel.colour
    return {
        **({} if channel.name is None else {"label": channel.name}),
        "color": f"{colour:06X}",
        "window": {"min": low, "max": high, "start": low, "end": high},
        "active": True,
    }


def _completed(entry: Json, image: Raster) -> Json:
    """Add the colour and the window, which the specification requires and some writers leave out."""
    usual = _entry(_channel_of(entry), _usual_window(image))
    return entry | {"color": usual["color"], "window": usual["window"] | _window_fields(entry)}


def _usual_window(image: Raster) -> tuple[float, float]:
    dtype = image.samples.dtype
    return image.measurement.window or ((np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1))


def _with_default_plane(metadata: Json, image: Raster) -> Json:
    """Move the plane that viewers show first to where it now lies, or to the middle if z has turned away."""
    settings = metadata.get("rdefs")
    if not (isinstance(settings, dict) and isinstance(old := settings.get("defaultZ"), int)):
        return metadata
    (step, offset), last = image.to_input[2, 2:], image.size.get("Z", 1) - 1
    plane = np.clip(round((old - offset) / step), 0, last) if abs(step) > 0 else last // 2
    return metadata | {"rdefs": settings | {"defaultZ": int(plane)}}
