"""Scales, sizes, spacings and amounts of memory, as people type them."""

import math
import re
from fractions import Fraction

from resizecli.errors import UsageError

_NUMBER = r"\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?"
_MILLIMETRES = {
    "nm": 1e-6,
    "um": 1e-3,
    "µm": 1e-3,
    "\u03bcm": 1e-3,
    "micron": 1e-3,
    "microns": 1e-3,
    "mm": 1,
    "cm": 10,
    "m": 1000,
}
_MOST_CHARACTERS = 200


def _split(option: str, text: str) -> list[str]:
    """One to three values, of which some may be empty."""
    if len(text) > _MOST_CHARACTERS:
        raise UsageError(f"--{option} has over {_MOST_CHARACTERS} characters")
    cleaned = re.sub(r"\s*px", "", text.strip().lower().strip("()[]"))
    cleaned = re.sub(r"\s*/\s*", "/", re.sub(r"(?<=[\d.])\s+(?=%|[nuµ\u03bcmc])", "", cleaned))
    parts = re.split(r"\s*[x×*,]\s*|\s+", cleaned.strip())
    if len(parts) > 3 or not any(parts):
        raise UsageError(f"--{option} {text}: give one value, or one for each of two or three axes, such as 2x2x1")
    return parts


def _refuse_decimal_comma(option: str, text: str) -> None:
    whole = re.fullmatch(r"\s*(\d+),(\d+)(\s*[^\d\s,.x×/]*)\s*", text)
    if whole:
        first, second, unit = whole.groups()
        raise UsageError(f"--{option} {text} is ambiguous; write {first}.{second}{unit} or {first}x{second}{unit}")
    if re.search(r"\d,\d", text) and re.search(r"[xX×*]|\d\s+\d", text):
        raise UsageError(f"--{option} {text} is ambiguous; write decimals with a point: {text.replace(',', '.')}")


def _positive(option: str, text: str, value: float | Fraction) -> None:
    if not 1e-300 < value < 1e300:
        raise UsageError(f"--{option} {text}: values must be greater than 0, and finite")


def parse_scale(text: str) -> tuple[float | Fraction, ...]:
    """A decimal is a double, as in MATLAB; a ratio or percentage is exact."""
    _refuse_decimal_comma("scale", text)
    parts = _split("scale", text)
    if len(parts) == 2 and not all(parts):  # 2x and x4 are how people write a factor
        parts = [parts[0] or parts[1]]
    if parts[-1].endswith("%") and len(parts) > 1 and all(re.fullmatch(_NUMBER, part) for part in parts[:-1]):
        parts = [part.rstrip("%") + "%" for part in parts]  # 50x25%
    scales: list[float | Fraction] = []
    for part in parts:
        found = re.fullmatch(rf"({_NUMBER})(?:/({_NUMBER})|(%))?", part)
        if not found or (found[2] and not Fraction(found[2])):
            raise UsageError(f"--scale {text} is not a positive scale; write it like 0.5, 1/3, 50% or 0.5x0.5x1")
        scales.append(Fraction(found[1]) / Fraction(found[2] or 100) if found[2] or found[3] else float(part))
        _positive("scale", text, scales[-1])
    return tuple(scales)


def parse_size(option: str, text: str) -> tuple[int | None, ...]:
    """None stands for a value that is left out."""
    bare = text.strip().rstrip("!<>^")
    magick = {
        ">": f"--fit {bare}",
        "!": f"--size {bare}",
        "^": f"--cover {bare}",
        "<": f"--fit {bare} --enlarge",
    }
    if text.strip()[-1:] in magick:
        raise UsageError(f"--{option} {text} is ImageMagick's syntax; use {magick[text.strip()[-1]]}")
    if re.fullmatch(r"\s*[1-9],\d{3}\s*", text):
        raise UsageError(f"--{option} {text} is ambiguous; write {text.replace(',', '')} or {text.replace(',', 'x')}")
    parts = _split(option, text)
    if not all(re.fullmatch(r"(\d+(\.0+)?)?", part) for part in parts):
        advice = (
            f"for a factor, use --scale {text}"
            if re.fullmatch(r"[\d.x/% ]*[./%][\d.x/% ]*", text)
            else "write it like 640x480"
        )
        raise UsageError(f"--{option} {text} is not a size in whole samples; {advice}")
    sizes = tuple(int(part.partition(".")[0]) if part else None for part in parts)
    for size in sizes:
        _positive(option, text, 1 if size is None else size)
    return sizes


def parse_full_size(option: str, text: str) -> tuple[int, ...]:
    sizes = parse_size(option, text)
    if None in sizes:
        raise UsageError(f"--{option} {text} leaves a value out; give each one")
    return tuple(filter(None, sizes))


def parse_spacing(text: str) -> tuple[float | None, ...]:
    """In millimetres. A unit after the last value serves those without one."""
    _refuse_decimal_comma("spacing", text)
    matches = [re.fullmatch(rf"(?:({_NUMBER})({'|'.join(_MILLIMETRES)})?)?", part) for part in _split("spacing", text)]
    found = [match for match in matches if match]
    if len(found) < len(matches):
        raise UsageError(
            f"--spacing {text} is not a positive spacing; write it like 1, 0.8x0.8x3 or 0.5um (nm, um, mm, cm, m)"
        )
    last_unit = [match[2] for match in found if match[1]][-1] or "mm"
    spacings = tuple(float(match[1]) * _MILLIMETRES[match[2] or last_unit] if match[1] else None for match in found)
    for spacing in spacings:
        _positive("spacing", text, 1 if spacing is None else spacing)
    return spacings


def parse_memory(text: str) -> int:
    """MB is a million bytes, and MiB is 2**20."""
    found = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    size = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ") if found else 0
    if not found or not (found[2] or size >= 1e6) or not 1 <= size < math.inf:
        raise UsageError(f"--max-memory {text} is not an amount of memory; write it like 500MB or 4GiB")
    return int(size)


def parse_fill(text: str) -> float | None:
    if text.strip().lower() == "edge":
        return None
    try:
        return float(text.replace("\u2212", "-"))
    except ValueError:
        raise UsageError(f"--fill {text} is neither a number nor edge") from None


def parse_format(text: str) -> str:
    """The suffix for a format's name or suffix."""
    from resizecli.formats.catalogue import FORMATS

    name = text.strip().lower().lstrip(".")
    written = [format for format in FORMATS if not format.written_as]
    usual = {format.name: format.suffixes[0] for format in written} | {"nifti": ".nii.gz"}
    suffixes = {suffix[1:]: suffix for format in written for suffix in format.suffixes}
    if name not in suffixes | usual:
        raise UsageError(f"--format {text} is not a format that is written; use one of {', '.join(suffixes)}")
    return (usual | suffixes)[name]
