"""The settings that decide how samples are filtered."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array

DEFAULT_SIGMA = 2.0
NEAREST = ("nearest", "nearest-exact")


class CustomKernel(NamedTuple):
    """An array of weights, as a value that can be hashed."""

    shape: tuple[int, ...]
    float64_bytes: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.float64_bytes).reshape(self.shape)


@dataclass(frozen=True)
class Method:
    """Complete settings; `settings.resolve_method` fills in a convention's defaults."""

    match: str
    kernel: str | CustomKernel
    antialias: bool
    padding: str
    sigma: float = DEFAULT_SIGMA
    align_corners: bool = False
    labels: bool = False
