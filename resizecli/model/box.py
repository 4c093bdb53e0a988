"""A box of samples, as users give it. Importing this loads no array library."""

from typing import NamedTuple


class Box(NamedTuple):
    """Both values are x first."""

    size: tuple[int, ...]
    start: tuple[int, ...]

    def __str__(self) -> str:
        return "x".join(map(str, self.size)) + "".join(f"+{start}" for start in self.start)
