"""The settings that decide how samples are filtered."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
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
    kernels: tuple[str, ...] = ()  # one for each axis, if so given; `kernel` is then one that filters
    rounds_once: bool = False  # integers are rounded after the last pass alone, with ties to even
    prefilter: bool = True  # False takes the samples for a spline's coefficients
    single_precision: bool = False  # the result is float32 at best, so a spline needs fewer taps
    keeps_volumes: bool = False  # unless labels are only enlarged, their vote is balanced

    @property
    def all_kernels(self) -> tuple[str | CustomKernel, ...]:
        return self.kernels or (self.kernel,)

    @property
    def edge_rule(self) -> str:
        """The padding that the kernel really sees. An area holds only the samples that there are."""
        return "exclude" if self.kernel == "area" else self.padding

    @property
    def sums_to_one(self) -> bool:
        """Whether each output's weights add up to 1."""
        return self.padding != "zero" and isinstance(self.kernel, str)

    def along(self, place: int) -> "Method":
        """Return the settings of one axis. An axis beyond those with a kernel is a single slice's, and is copied."""
        if not self.kernels:
            return self
        kernel = self.kernels[place] if place < len(self.kernels) else "nearest"
        return replace(self, kernel=kernel, kernels=(), antialias=self.antialias and kernel not in NEAREST)

    def for_axes(self, places: Iterable[int]) -> "Method":
        """Return the settings with the kernels of these axes, in this order."""
        return replace(self, kernels=tuple(str(self.along(at).kernel) for at in places)) if self.kernels else self
