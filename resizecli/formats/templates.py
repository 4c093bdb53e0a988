"""File names with fields, such as {stem}x4{ext}. Importing this loads no codec."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from resizecli.errors import UsageError
from resizecli.formats.registry import split_name
from resizecli.wording import Spelling

TARGET_FIELDS = ("width", "height", "factor")  # those that tell the outputs of several targets apart

_FIELD = re.compile(r"\{(\w+)\}")


def fields_in(template: str) -> set[str]:
    return set(_FIELD.findall(template))


def check_fields(spelt: Spelling, template: str, allowed: Sequence[str]) -> None:
    """Refuse a template with any other field, or a stray brace. `spelt` is the option that gave it."""
    if re.search("[{}]", filled(template, dict.fromkeys(allowed, ""))):
        names = [f"{{{name}}}" for name in allowed]
        raise UsageError(spelt, f": its only fields are {', '.join(names[:-1])} and {names[-1]}")


def filled(template: str, values: Mapping[str, str]) -> str:
    """Put in the values of fields. Braces within a value stay text."""
    return _FIELD.sub(lambda field: values.get(field[1], field[0]), template)


def name_fields(path: Path) -> dict[str, str]:
    """Return the stem and the suffix of a file or folder, as the fields `stem` and `ext`."""
    stem, suffix = split_name(path.name if path.name not in ("", "..") else path.resolve().name)
    return {"stem": stem, "ext": suffix}
