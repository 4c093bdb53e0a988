"""Units and boxes, as files and users give them. Importing this loads no array library."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

INCH = 25.4  # millimetres

# SI's prefixes, as powers of ten. Keys are case-folded, which makes the micro sign a Greek mu.
_NAMES = {
    **dict(zip(("yocto", "zepto", "atto", "femto", "pico", "nano", "micro", "milli"), range(-24, 0, 3), strict=True)),
    "centi": -2,
    "deci": -1,
    "": 0,
    "deca": 1,
    "hecto": 2,
    **dict(zip(("kilo", "mega", "giga", "tera", "peta", "exa", "zetta", "yotta"), range(3, 27, 3), strict=True)),
}
_SYMBOLS = {"a": -18, "f": -15, "p": -12, "n": -9, "u": -6, "\u03bc": -6, "m": -3, "c": -2, "d": -1, "": 0, "k": 3}


def _prefixed(prefixes: Mapping[str, int], unit: str, power: int = 0) -> dict[str, float]:
    return {prefix + unit: float(f"1e{own + power}") for prefix, own in prefixes.items()}


_MILLIMETRES = {
    **_prefixed(_SYMBOLS, "m", 3),
    **_prefixed(_NAMES, "meter", 3),
    **_prefixed(_NAMES, "metre", 3),
    "micron": 1e-3,
    **dict.fromkeys(("a", "å", "ang", "angstrom", "angstroem", "ångstrom", "ångström"), 1e-7),
    **dict.fromkeys(("in", "inch", "inches"), INCH),
    **dict.fromkeys(("ft", "foot", "feet"), 304.8),
    **dict.fromkeys(("yd", "yard"), 914.4),
    **dict.fromkeys(("mi", "mile"), 1609344.0),
    "thou": 0.0254,
    "parsec": 3.0856775814913673e19,
}
_SECONDS = {
    **_prefixed(_SYMBOLS, "s"),
    **_prefixed(_SYMBOLS, "sec"),
    **_prefixed(_NAMES, "second"),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86400.0),
}
_LENGTH = r"(?:[nuµμmc]m|microns?|(?:nano|micro|milli|centi)?met(?:er|re)s?|Å|angstroms?)"
# Such as "Pixel size", "MPP", "0.5 um/px", "200 pixels per mm" or "resolution 30 cm".
_SCALE = (
    rf"(?:pixel|voxel|physical)[ _-]?(?:size|width|height|spacing|pitch)|\bmpp\b"
    rf"|{_LENGTH}[ _-]?(?:per|/)[ _-]?(?:px|pixel)|(?:px|pixels?)[ _-]?(?:per|/)[ _-]?{_LENGTH}"
    rf"|(?:px|pixel) ?[=:] ?[\d.]{{1,20}} ?{_LENGTH}\b"
    rf"|(?:scale|resolution|calibration|spacing|gsd)(?: of)?[ =:]{{1,3}}[\d.]{{1,20}} ?(?:{_LENGTH}|m)\b"
)
_SCALE_SETTING = r"(?<!re)(?<!gr[ae]y)scal(?:e|ing)|resolution|calibration|spacing|\bd[xyz]\b"


class TypedLength(float):
    """A length in millimetres that remembers how it was typed, so that a slip in the unit can be named."""

    number: float
    unit: str  # empty if none was typed

    @classmethod
    def of(cls, number: float, unit: str) -> "TypedLength":
        length = cls(INCH / number if unit == "dpi" and number else number * (millimetres(unit or "mm") or 0))
        length.number, length.unit = number, unit
        return length


def millimetres(unit: object) -> float | None:
    """Return the length of a unit, or None if it is not a known unit of length."""
    return None if seconds(unit) else _look_up(_MILLIMETRES, unit)  # ms is not the plural of m


def seconds(unit: object) -> float | None:
    """Return the duration of a unit, or None if it is not a known unit of time."""
    return _look_up(_SECONDS, unit)


def states_scale(text: str) -> bool:
    """Tell whether free text speaks of the size of a pixel, which a resize makes untrue."""
    return re.search(_SCALE, text, re.IGNORECASE) is not None


def sets_scale(name: str, value: object) -> bool:
    """Tell whether an entry in a program's record may be the size of a pixel. Its number need not have a unit."""
    return states_scale(f"{name} {value}") or re.search(_SCALE_SETTING, name, re.IGNORECASE) is not None


def _look_up(table: Mapping[str, float], unit: object) -> float | None:
    name = str(unit).strip().casefold()
    return table.get(name) or table.get(name.removesuffix("s"))


class Box(NamedTuple):
    """Both values are x first."""

    size: tuple[int, ...]
    start: tuple[int, ...]

    def __str__(self) -> str:
        return "x".join(map(str, self.size)) + "".join(f"+{start}" for start in self.start)


class Aspect(NamedTuple):
    """The ratios between the sides of a box, x first."""

    shares: tuple[Fraction, ...]
