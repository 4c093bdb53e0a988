"""A DICOM header's values, each of the type that it should have. pydicom parses a value when it is first used."""

from typing import Any

import numpy as np
from pydicom import Dataset, Sequence

from resizecli.formats.binary import damaged
from resizecli.formats.codec_errors import decoding


def value(dataset: Dataset, name: str) -> Any:
    with decoding(f"its {name}"):
        return dataset.get(name)


def text(dataset: Dataset, name: str) -> str:
    return str(value(dataset, name) or "")


def numbers(dataset: Dataset, name: str, count: int | None = None) -> list[float]:
    """None at all, or at least `count`, of which only that many are returned."""
    found = value(dataset, name)
    if found is None or found == "":
        return []
    with decoding(f"its {name}"):
        values: list[float] = np.array(found, float).ravel().tolist()
    if 0 < len(values) < (count or 0):
        raise damaged(f"its {name} does not have {count} values")
    return values[:count]


def number(dataset: Dataset, name: str) -> float:
    """0 if there is none."""
    return next(iter(numbers(dataset, name)), 0.0)


def integer(dataset: Dataset, name: str) -> int:
    """0 if there is none."""
    found = number(dataset, name)
    if not found.is_integer():
        raise damaged(f"its {name} is not a whole number")
    return int(found)


def items(dataset: Dataset, name: str) -> list[Dataset]:
    found = value(dataset, name)
    if found and not isinstance(found, Sequence):
        raise damaged(f"its {name} is not a sequence")
    return list(found or ())
