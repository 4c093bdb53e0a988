"""Scales, sizes, spacings and amounts of memory, as people type them. Importing this loads no array library.

Each parser takes the option's name, for its messages, and the text.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction

from resizecli.messages import Part, UsageError, option
from resizecli.model.units import Aspect, Box, TypedLength, millimetres
from resizecli.resample.method import choice

_NUMBER = r"\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?"
_SAMPLES = r"\s*(px|pixels?|vox(els?)?|samples?)"
_MOST_CHARACTERS = 200
_TYPES = (*(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")), "float32", "float64")
_FILL_WORDS: dict[str, tuple[int, ...] | str | None] = {"edge": None, "min": "min", "transparent": (0, 0, 0, 0)}
_SIDES = {
    **dict.fromkeys(("left", "west"), ("X", "start")),
    **dict.fromkeys(("right", "east"), ("X", "end")),
    **dict.fromkeys(("top", "north"), ("Y", "start")),
    **dict.fromkeys(("bottom", "south"), ("Y", "end")),
}
_TYPE_SPELLINGS = {"single": "float32", "float": "float32", "double": "float64"}


def _refusal(name: str, text: str, *cause: Part) -> UsageError:
    return UsageError(option(name, text), *cause)


def _split(name: str, text: str) -> list[str]:
    """Split a text into one to three values, of which some may be empty."""
    if len(text) > _MOST_CHARACTERS:
        raise UsageError(option(name), f" has over {_MOST_CHARACTERS} characters")
    cleaned = re.sub(r"\s*px", "", text.strip().lower().strip("()[]"))
    cleaned = re.sub(r"\s*/\s*", "/", re.sub(r"(?<=[\d.])\s+(?=%|[^\W\dx])", "", cleaned))
    parts = re.split(r"\s*[x×*,]\s*|\s+", cleaned.strip())
    if len(parts) > 3 or not any(parts):
        raise _refusal(name, text, ": give one value, or one for each of two or three axes, such as 2x2x1")
    return parts


def _refuse_decimal_comma(name: str, text: str) -> None:
    whole = re.fullmatch(r"\s*(\d+),(\d+)(\s*[^\d\s,.x×/]*)\s*", text)
    if whole:
        first, second, unit = whole.groups()
        raise _refusal(name, text, f" is ambiguous; write {first}.{second}{unit} or {first}x{second}{unit}")
    if re.search(r"\d,\d", text) and re.search(r"[xX×*]|\d\s+\d", text):
        raise _refusal(name, text, f" is ambiguous; write decimals with a point: {text.replace(',', '.')}")


def _check_positive(name: str, text: str, *values: float | Fraction | None) -> None:
    if not all(value is None or 1e-300 < value < 1e300 for value in values):
        raise _refusal(name, text, ": values must be greater than 0, and finite")


def scale(name: str, text: str) -> tuple[float | Fraction, ...]:
    """Parse factors. A decimal is a double, as in MATLAB; a ratio or percentage is exact."""
    _refuse_decimal_comma(name, text)
    parts = _split(name, text)
    if len(parts) == 2 and "," in text and all(parts) and parts[0] != parts[1] and text.strip()[0] not in "([":
        first, second = parts
        each_axis = "for a scale along each axis, give ", option(name, f"{first}x{second}")
        two_outputs = "; for two outputs, give ", option(name, first), " and ", option(name, second)
        raise _refusal(name, text, " is ambiguous; ", *each_axis, *two_outputs)
    if len(parts) == 2 and not all(parts):  # 2x and x4 are how people write a factor
        parts = [parts[0] or parts[1]]
    if parts[-1].endswith("%") and len(parts) > 1 and all(re.fullmatch(_NUMBER, part) for part in parts[:-1]):
        parts = [part.rstrip("%") + "%" for part in parts]  # 50x25%
    scales: list[float | Fraction] = []
    for part in parts:
        found = re.fullmatch(rf"({_NUMBER})(?:/({_NUMBER})|(%))?", part)
        if not found or (found[2] and not Fraction(found[2])):
            raise _refusal(name, text, " is not a positive scale; write it like 0.5, 1/3, 50% or 0.5x0.5x1")
        scales.append(Fraction(found[1]) / Fraction(found[2] or 100) if found[2] or found[3] else float(part))
        _check_positive(name, text, scales[-1])
    return tuple(scales)


def size(name: str, text: str) -> tuple[int | None, ...]:
    """Parse lengths in samples. None stands for a value that is left out."""
    bare = text.strip().rstrip("!<>^")
    magick: dict[str, list[Part]] = {
        ">": [option("fit", bare)],
        "!": [option("size", bare)],
        "^": [option("cover", bare)],
        "<": [option("fit", bare), " ", option("enlarge", True)],
    }
    if text.strip()[-1:] in magick:
        raise _refusal(name, text, " is ImageMagick's syntax; use ", *magick[text.strip()[-1]])
    if re.fullmatch(r"\s*[1-9],\d{3}\s*", text):
        raise _refusal(name, text, f" is ambiguous; write {text.replace(',', '')} or {text.replace(',', 'x')}")
    parts = _split(name, text)
    if not all(re.fullmatch(r"(\d+(\.0+)?)?", part) for part in parts):
        if re.fullmatch(r"[\d.x/% ]*[./%][\d.x/% ]*", text):
            raise _refusal(name, text, " is not a size in whole samples; for a factor, use ", option("scale", text))
        raise _refusal(name, text, " is not a size in whole samples; write it like 640x480")
    sizes = tuple(int(part.partition(".")[0]) if part else None for part in parts)
    _check_positive(name, text, *sizes)
    return sizes


def full_size(name: str, text: str) -> tuple[int, ...]:
    sizes = size(name, text)
    if None in sizes:
        raise _refusal(name, text, " leaves a value out; give each one")
    return tuple(filter(None, sizes))


def _aspect(name: str, text: str) -> Aspect:
    parts = re.split(r"\s*:\s*", text.strip())
    if len(text) > _MOST_CHARACTERS or len(parts) > 3 or not all(re.fullmatch(_NUMBER, part) for part in parts):
        raise _refusal(name, text, " is not an aspect ratio; write it like 1:1, 16:9 or 1.91:1")
    _check_positive(name, text, *map(Fraction, parts))
    return Aspect(tuple(map(Fraction, parts)))


def size_or_aspect(name: str, text: str) -> tuple[int | None, ...] | Aspect:
    return _aspect(name, text) if ":" in text else size(name, text)


def full_size_or_aspect(name: str, text: str) -> tuple[int, ...] | Aspect:
    return _aspect(name, text) if ":" in text else full_size(name, text)


def area(name: str, text: str) -> tuple[int]:
    """Parse a number of samples, which may be given in millions or as a size."""
    if millions := re.fullmatch(rf"({_NUMBER})\s*(?:m|mp|mpx|mpix|megapixels?)", text.strip().lower()):
        count = Fraction(millions[1]) * 1_000_000
    elif "," not in text and re.fullmatch(r"[\d\sx×*()\[\]]+(\.0)?(px)?", text.strip().lower()):
        count = Fraction(math.prod(full_size(name, text)))
    else:
        raise _refusal(name, text, " is not a number of samples; write it like 1.5MP, 1024x1024 or 60000")
    if not 1 <= count < 1e30:
        raise _refusal(name, text, " is less than one sample, or more than any image has")
    return (int(count),)


def buckets(name: str, text: str) -> tuple[tuple[int, ...], ...]:
    """Parse sizes with commas or spaces between them."""
    cleaned = re.sub(r"\s*[x×*]\s*", "x", text.strip().lower())
    boxes = tuple(full_size(name, each) for each in re.split(r"[\s,;]+", cleaned.strip(",;")))
    if {len(box) for box in boxes} not in ({2}, {3}):
        raise _refusal(name, text, " is not a list of sizes; write it like 1024x1024,1216x832,832x1216")
    return boxes


def margin(name: str, text: str) -> tuple[TypedLength | None, ...]:
    """Parse lengths, which may be 0, or counts of samples with the unit px."""
    in_samples = re.search(_SAMPLES, text.lower())
    bare = re.sub(_SAMPLES, "", text.lower())
    lengths = _lengths(name, bare, " is not a margin; write it like 10, 10x10x0, 2cm or 8px")
    if any(each is not None and (each.unit == "dpi" or not math.isfinite(each)) for each in lengths):
        raise _refusal(name, text, " is not a length")
    return tuple(TypedLength.of(each.number, "px") if in_samples and each else each for each in lengths)


def spacing(name: str, text: str) -> tuple[float | None, ...]:
    advice = "write it like 1, 0.8x0.8x3, 0.5um (nm, um, mm, cm, m) or 150dpi"
    steps = _lengths(name, text, f" is not a positive spacing; {advice}")
    _check_positive(name, text, *steps)
    return steps


def _lengths(name: str, text: str, refusal: str) -> tuple[TypedLength | None, ...]:
    """Parse lengths into millimetres. A unit after the last value serves those without one."""
    _refuse_decimal_comma(name, text)
    matches = [re.fullmatch(rf"(?:({_NUMBER})(\D+)?)?", part.replace("ppi", "dpi")) for part in _split(name, text)]
    found = [match for match in matches if match and (match[2] == "dpi" or millimetres(match[2] or "mm"))]
    if len(found) < len(matches):
        raise _refusal(name, text, refusal)
    last_unit = [match[2] for match in found if match[1]][-1] or ""
    return tuple(TypedLength.of(float(m[1]), m[2] or last_unit) if m[1] else None for m in found)


def memory(name: str, text: str) -> int:
    """Parse a number of bytes. MB is a million, and MiB is 2**20."""
    found = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    amount = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ") if found else 0
    if not found or not (found[2] or amount >= 1e6) or not 1 <= amount < math.inf:
        raise _refusal(name, text, " is not an amount of memory; write it like 500MB or 4GiB")
    return int(amount)


def number(name: str, text: str) -> float:
    try:
        return float(text.replace("\u2212", "-"))
    except ValueError:
        raise _refusal(name, text, " is not a number") from None


def nodata(name: str, text: str) -> float | str:
    return "none" if text.strip().lower() == "none" else number(name, text)


def whole_number(least: int, most: float = math.inf) -> Callable[[str, str], int]:
    """Return a parser of whole numbers from `least` to `most`."""

    def parse(name: str, text: str) -> int:
        try:
            value = int(text)
        except ValueError:
            value = least - 1
        if not least <= value <= most:
            allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
            raise _refusal(name, text, f" is not a whole number {allowed}")
        return value

    return parse


def fill(name: str, text: str) -> float | tuple[int, ...] | str | None:
    """Parse a number, min, a colour as 8-bit RGBA, or edge as None."""
    word = text.strip().lower()
    if word in _FILL_WORDS:
        return _FILL_WORDS[word]
    with suppress(UsageError):
        return number(name, text)
    levels = re.split(r"[\s,x]+", word.strip("()[] "))
    if len(levels) in (3, 4) and all(re.fullmatch(r"\d{1,3}(\.0)?", level) for level in levels):
        word = f"rgba({','.join([*(level.removesuffix('.0') for level in levels), '255'][:4])})"
    from PIL import ImageColor

    with suppress(ValueError):
        if max(rgba := (*ImageColor.getrgb(word), 255)[:4]) <= 255:
            return rgba
    advice = "write it like -1024, white, #727272, 114,114,114, transparent, min or edge"
    raise _refusal(name, text, f" is neither a number nor a colour; {advice}")


def spacing_or_rule(name: str, text: str) -> tuple[float | None, ...] | str:
    word = text.strip().lower()
    return word if word in ("median", "finest") else spacing(name, text)


def axes(name: str, text: str) -> str:
    """Parse a letter for each axis."""
    letters = re.sub(r"[\s,]", "", text.upper())
    named = letters.replace("Q", "")
    if not set(named) <= set("XYZTCS") or len(set(named)) < len(named):
        raise _refusal(name, text, ": give one of X, Y, Z, T, C, S or Q for each axis, as in CYX, and repeat only Q")
    if set(named) & set("XYZ") not in ({"X"}, {"X", "Y"}, {"X", "Y", "Z"}):
        raise _refusal(name, text, " must name X, or X and Y, or X, Y and Z")
    if "S" in letters[:-1]:
        raise _refusal(name, text, ": S is a last axis of grey or RGB, with or without alpha; call other channels C")
    return letters


def series(name: str, text: str) -> tuple[int | str, ...]:
    """Parse the numbers of DICOM series, or else one part of a description."""
    if not text.strip():
        raise UsageError(option(name), " is empty; give a series' number, or part of its description")
    if len(text) <= _MOST_CHARACTERS and re.fullmatch(r"\s*[0-9]+(\s*,\s*[0-9]+)*\s*", text):
        return tuple(map(int, text.split(",")))
    return (text.strip(),)


def short_side(name: str, text: str) -> tuple[int]:
    return (side(name, text),)


def side(name: str, text: str) -> int:
    sides = full_size(name, text)
    if len(sides) > 1:
        raise _refusal(name, text, " has several values; give one length")
    return sides[0]


def orientation(name: str, text: str) -> str:
    letters = text.strip().upper().removesuffix("+")
    if len(letters) != 3 or not all(set(pair) & set(letters) for pair in ("RL", "AP", "SI")):
        raise _refusal(name, text, " is not an orientation; give one each of R or L, A or P, and S or I, as in RAS")
    return letters


def box(name: str, text: str) -> Box:
    """Parse a size and a start, as in 640x480+100+50. Without a start, the box is in the first corner."""
    lengths, *starts = text.split("+")
    with suppress(UsageError):
        size = full_size(name, lengths)
        start = tuple(whole_number(0)(name, start.lower().replace("px", "")) for start in starts) or (0,) * len(size)
        if len(start) == len(size):
            return Box(size, start)
    raise _refusal(name, text, " is not a size and a start; write it like 640x480+100+50 or 64x64x32+0+0+10")


def gravity(name: str, text: str) -> tuple[str, ...]:
    """Parse where to anchor x, y and z: each at its start, centre or end."""
    word = re.sub(r"[\s_-]", "", text.lower()).replace("center", "centre").replace("middle", "centre")
    if word in ("start", "centre", "end"):
        return (word,) * 3
    sides = re.findall("|".join(_SIDES), word.replace("centre", ""))
    anchors = dict(_SIDES[side] for side in sides)
    if not sides or len(anchors) < len(sides) or "".join(sides) != word.replace("centre", ""):
        raise _refusal(name, text, " is not a place; use centre, top, bottom-left and the like, or start or end")
    return tuple(anchors.get(axis, "centre") for axis in "XYZ")


def colour(name: str, text: str) -> str:
    return choice(name, re.sub("gr[ae]y(scale)?", "grey", text.lower()), ("rgb", "grey"))


def shards(name: str, text: str) -> tuple[int | None, ...]:
    return () if text.strip().lower() in ("none", "0") else size(name, text)


def zarr_version(name: str, text: str) -> str:
    """Parse the version of OME-Zarr. Many know it by that of Zarr, which it rests on."""
    number = text.strip().lower().removeprefix("v").replace(",", ".")
    return choice(name, {"2": "0.4", "3": "0.5"}.get(number, number), ("0.4", "0.5"))


def window(name: str, text: str) -> tuple[float, float] | str:
    """Parse a centre and a width, or the name of a way to find them."""
    word = text.strip().lower()
    if word in ("header", "auto"):
        return word
    with suppress(ValueError):
        centre, width = (number(name, part) for part in re.split(r"\s*[/,x×]\s*|\s+", word.strip("()[]")))
        if math.isfinite(centre) and 0 < width < math.inf:
            return centre, width
    raise _refusal(name, text, " is not a window; give a centre and a positive width, as in 40/400, or header or auto")


def dtype(name: str, text: str) -> str:
    return choice(name, _TYPE_SPELLINGS.get(text.lower(), text), _TYPES)


def suffix(name: str, text: str) -> str:
    """Parse a format's name or suffix into the suffix to write."""
    from resizecli.formats.registry import all_formats
    from resizecli.formats.table import UsualSuffix

    written = [format for format in all_formats() if not format.written_as]
    usual = {format.name: format.preferred_suffix or format.suffixes[0] for format in written}
    suffixes = {suffix[1:]: suffix for format in written for suffix in format.suffixes}
    spelling = text.strip().lower().lstrip(".")
    if spelling not in suffixes | usual:
        raise _refusal(name, text, f" is not a format that is written; use one of {', '.join(suffixes)}")
    found = (usual | suffixes)[spelling]
    return UsualSuffix(found) if spelling in usual else found


def suffixes(name: str, text: str) -> tuple[str, ...]:
    """Parse one format, or several with commas between them."""
    return tuple(dict.fromkeys(suffix(name, part) for part in re.split(r"[\s,]+", text.strip().strip(","))))


def pattern(name: str, text: str) -> tuple[str, ...]:
    """Parse one pattern for `paths.matches`. Commas and spaces may be part of a name, so they separate nothing."""
    if not text.strip():
        raise UsageError(option(name), " is empty; give a name, or a pattern such as '*.cr2'")
    return (text,)


def as_is(name: str, text: str) -> str:
    return text
