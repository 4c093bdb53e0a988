"""The one table of units, for files and for typed values. Importing this loads no array library."""

from collections.abc import Mapping

# Keys are case-folded, which makes the micro sign a Greek mu.
_PREFIXES = {"kilo": 1e6, "": 1e3, "deci": 100.0, "centi": 10.0, "milli": 1.0, "micro": 1e-3, "nano": 1e-6}
_MILLIMETRES = {
    "km": 1e6,
    "m": 1e3,
    "dm": 100.0,
    "cm": 10.0,
    "mm": 1.0,
    "\u03bcm": 1e-3,
    "um": 1e-3,
    "nm": 1e-6,
    "pm": 1e-9,
    **{prefix + metre: length for prefix, length in _PREFIXES.items() for metre in ("meter", "metre")},
    "micron": 1e-3,
    "å": 1e-7,
    "angstrom": 1e-7,
    "ångström": 1e-7,
    "in": 25.4,
    "inch": 25.4,
    "inches": 25.4,
}
_SECONDS = {
    "d": 86400.0,
    "h": 3600.0,
    "min": 60.0,
    "s": 1.0,
    "ms": 1e-3,
    "\u03bcs": 1e-6,
    "us": 1e-6,
    "ns": 1e-9,
    "day": 86400.0,
    "hour": 3600.0,
    "hr": 3600.0,
    "minute": 60.0,
    "second": 1.0,
    "sec": 1.0,
    "millisecond": 1e-3,
    "msec": 1e-3,
    "microsecond": 1e-6,
    "usec": 1e-6,
}


def millimetres(unit: object) -> float | None:
    """Return the length of a unit, or None if it is not a known unit of length."""
    return None if seconds(unit) else _look_up(_MILLIMETRES, unit)  # ms is not the plural of m


def seconds(unit: object) -> float | None:
    """Return the duration of a unit, or None if it is not a known unit of time."""
    return _look_up(_SECONDS, unit)


def _look_up(table: Mapping[str, float], unit: object) -> float | None:
    name = str(unit).strip().casefold()
    return table.get(name) or table.get(name.removesuffix("s"))
