"""Axes that a file does not name."""

from collections.abc import Sequence
from typing import NamedTuple


class AxesGuess(NamedTuple):
    """Says that an image's axes are only a guess, and how else they could be read."""

    as_volume: str  # this and the next are likely values of --axes, for the message that asks for one
    as_pictures: str
    settled_by: int | None  # a target with so many values leaves no doubt

    @classmethod
    def of_array(cls, shape: Sequence[int], space: str, settled_by: int | None) -> "AxesGuess":
        """Return the guess for an array of three or more axes. `space` is the order of a volume's letters."""
        volume, pictures = (f"{space}C", "YXC") if shape[-1] < shape[0] else (f"C{space}", "CYX")
        return cls(volume.rjust(len(shape), "Q") if shape[3:] else space, pictures.rjust(len(shape), "Q"), settled_by)
