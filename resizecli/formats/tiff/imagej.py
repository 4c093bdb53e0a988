"""ImageJ's description and binary metadata. tifffile's JSON borrows the same keys for calibration.

The keys and their defaults are those of ImageJ's FileSaver and FileOpener.
"""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from resizecli.formats.tiff.header import NO_UNITS, TiffHeader, geometry, measured, step, with_unit_warnings
from resizecli.formats.volumes.text_headers import number
from resizecli.frozen import replace
from resizecli.model.raster import Raster, window_between
from resizecli.model.units import millimetres, seconds

NAMES = {
    "ROI": "the selection",
    "Overlays": "the overlay",
    "Plot": "the plot",
    "Labels": "the slices' labels",
}
_COUNTS = {"C": "channels", "Z": "slices", "T": "frames"}
_ORIGINS = ("xorigin", "yorigin", "zorigin")


def parse(description: str) -> dict[str, Any]:
    """Return the description's fields. Text keeps ImageJ's escapes, so that it can be written back as it was."""
    lines = (line.partition("=") for line in description.splitlines())
    return {key.strip(): _value(text.strip()) for key, equals, text in lines if equals}


def _value(text: str) -> float | str:
    for kind in (int, float) if len(text) < 20 else (float,):  # a longer integer may not fit in a float
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def holds(image: Raster) -> bool:
    """Tell whether ImageJ has a type for these samples, and takes the axes in their order."""
    if not re.fullmatch("T?Z?C?YXS?", image.axes):
        return False
    if "S" in image.axes:
        return image.colour == "rgb" and image.samples.dtype.name in ("uint8", "uint16")
    return image.samples.dtype.str[1:] in ("u1", "u2", "i2", "u4", "i4", "f4", "f8")


def calibrated(image: Raster, header: TiffHeader) -> Raster:
    """Give the image the spacing, time step, slope and intercept that the header records."""
    fields, steps = header.fields, _steps(header)
    spacing = {axis: measured(steps[axis], millimetres(_unit(header, axis))) for axis in "XYZ"}
    interval = measured(fields.get("finterval"), seconds(_unescaped(fields.get("tunit", "sec"))))
    straight_line = header.kind == "imagej" and fields.get("cf") == 0
    slope, intercept = 1.0, 0.0
    if straight_line:
        slope, intercept = number(str(fields.get("c1", 1))), number(str(fields.get("c0", 0)))
    colour = None if straight_line and image.colour == "grey" else image.colour
    image = with_unit_warnings(image, (_unit(header, axis) for axis in image.size))
    return replace(image, geometry=geometry(spacing, image.axes), colour=colour).with_measurement(
        time_step=interval if "T" in image.axes else None,
        rescale=(slope, intercept),
        window=_display_range(header, slope, intercept),
    )


def _display_range(header: TiffHeader, slope: float, intercept: float) -> tuple[float, float] | None:
    """Return the real values that ImageJ shows as black and white. It records them as stored values."""
    ends = [end for key in ("min", "max") if isinstance(end := header.fields.get(key), int | float)]
    return window_between(*sorted(end * slope + intercept for end in ends)) if len(ends) == 2 else None


def has_unit(header: TiffHeader) -> bool:
    """Tell whether the resolution tags are a calibration, as opposed to a print size."""
    return _unit(header, "X") not in NO_UNITS


def calibration(image: Raster, header: TiffHeader) -> tuple[dict[str, Any], tuple[float, float] | None]:
    """Return the header's fields for the image's grid, and the resolution tags that go with them."""
    fields = dict(header.fields)
    if image.measurement.time_step and "T" in image.axes:
        fields["finterval"] = image.measurement.time_step / (seconds(_unescaped(fields.get("tunit", "sec"))) or 1.0)
    if image.geometry and not millimetres(_unit(header, "X")):
        fields = {key: value for key, value in fields.items() if key not in ("yunit", "zunit")}
        fields["unit"] = "mm"
    origins = [fields.pop(key, None) for key in _ORIGINS]  # in samples
    for column, key in enumerate(_ORIGINS):
        row = int(np.abs(image.to_input[:3, column]).argmax())
        if isinstance(origin := origins[row], int | float) and not image.on_reference_grid:
            fields[key] = float((origin - image.to_input[row, 3]) / image.to_input[row, column])
    before, updated = _steps(header), replace(header, fields=fields)
    x, y, z = (step(image, axis, millimetres(_unit(updated, axis)), before) for axis in "XYZ")
    if "Z" in image.axes and ("spacing" in fields or has_unit(updated)):
        fields.pop("spacing", None)
        fields.update({"spacing": z} if z else {})
    return fields, (1 / x, 1 / y) if x and y and has_unit(updated) else None


def description(image: Raster, header: TiffHeader, fields: dict[str, Any]) -> bytes:
    """Return the description to write, with those of `fields` that are still true."""
    lengths = {axis: length for axis, length in zip(image.axes, image.samples.shape, strict=True) if axis in _COUNTS}
    stale = {"ImageJ", "SCIFIO", "images", "order", *_COUNTS.values()}
    if image.samples.dtype != header.dtype:
        stale |= {"min", "max"}
    if image.measurement.rescale == (1.0, 0.0) and fields.get("cf") == 0:
        stale |= {"cf", "c0", "c1", "vunit"}
    lines = {"ImageJ": fields.get("ImageJ", "1.11a"), "images": math.prod(lengths.values())}
    lines |= {name: lengths[axis] for axis, name in _COUNTS.items() if lengths.get(axis, 1) > 1}
    if len(lengths) > 1:
        lines["hyperstack"] = True
    if "C" in lengths:
        lines["mode"] = "grayscale"
    lines |= {key: value for key, value in fields.items() if key not in stale}
    if image.measurement.rescale != (1.0, 0.0):
        lines |= {"cf": 0, "c0": image.measurement.rescale[1], "c1": image.measurement.rescale[0]}
    lines |= {key: str(value).lower() for key, value in lines.items() if isinstance(value, bool)}
    text = "".join(f"{key}={value}\n" for key, value in lines.items())
    return "".join(letter if letter.isascii() else f"\\u{ord(letter):04X}" for letter in text).encode()


def valid_extras(image: Raster, header: TiffHeader) -> dict[str, Any]:
    """Return the binary metadata that is still true."""
    stale = set()
    if not header.has_grid_of(image):
        stale |= {"ROI", "Overlays", "Plot"}
    if not header.has_grid_of(image, "Z"):
        stale.add("Labels")
    if image.samples.dtype != header.dtype:
        stale.add("Ranges")
    return {key: value for key, value in header.extras.items() if key not in stale}


def _unit(header: TiffHeader, axis: str) -> str:
    if header.tag_unit and axis != "Z":
        return header.tag_unit
    return _unescaped(header.fields.get(f"{axis.lower()}unit", header.fields.get("unit", "")))


def _unescaped(unit: object) -> str:
    """Undo ImageJ's escapes, such as \\u00B5 for the micro sign."""
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), str(unit)).strip()


def _steps(header: TiffHeader) -> dict[str, float | None]:
    """Return the spacing of each axis, in the header's own units."""
    x, y = np.reciprocal(header.resolution).tolist()
    # ImageJ leaves out a spacing of 1.
    return {"X": x, "Y": y, "Z": measured(header.fields.get("spacing", 1 if header.kind == "imagej" else 0))}
