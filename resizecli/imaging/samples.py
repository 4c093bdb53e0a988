"""An array that is not read until it is needed."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from resizecli.errors import ResizeError

Array = NDArray[Any]

CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Samples:
    """A shape and type known from a header, and a way to get the values.

    Each call of `chunks` starts from the beginning and yields arrays, of any shape and in native byte order,
    whose values in C order make up the whole. When `streams` is set, each is about CHUNK_BYTES or one plane,
    so the whole never has to fit in memory. Consumers run the iterator to its end, where checksums are checked.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: Callable[[], Iterator[Array]]
    streams: bool = False

    @classmethod
    def deferred(cls, shape: tuple[int, ...], dtype: DTypeLike, load: Callable[[], Array]) -> Self:
        """Samples that `load` returns all at once."""

        def chunks() -> Iterator[Array]:
            yield load()

        return cls(shape, np.dtype(dtype), chunks)

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls.deferred(array.shape, array.dtype, lambda: array)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        (whole,) = self.pieces(self.shape)
        return whole

    def pieces(self, shape: tuple[int, ...]) -> Iterator[Array]:
        """The values as consecutive arrays of `shape`, such as planes."""
        return _regroup(self.checked_chunks(), shape)

    def map(self, function: Callable[[Array], Array], dtype: DTypeLike) -> "Samples":
        """Apply a function of single values, chunk by chunk."""
        return Samples(self.shape, np.dtype(dtype), lambda: map(function, self.chunks()), self.streams)

    def transform(
        self, function: Callable[[Array], Array], shape: tuple[int, ...], dtype: DTypeLike | None = None
    ) -> "Samples":
        """Apply a function of the whole array."""
        return Samples.deferred(shape, self.dtype if dtype is None else dtype, lambda: function(self.read()))

    def checked_chunks(self) -> Iterator[Array]:
        remaining = math.prod(self.shape)
        for chunk in self.chunks():
            remaining -= chunk.size
            if chunk.dtype != self.dtype or remaining < 0:
                raise ResizeError("the data does not agree with its header; the file is damaged")
            yield chunk
        if remaining:
            raise ResizeError("the data ends early; the file is truncated")


def _regroup(chunks: Iterable[Array], shape: tuple[int, ...]) -> Iterator[Array]:
    size, filled = math.prod(shape), 0
    for chunk in chunks:
        if chunk.shape == shape and not filled:
            yield chunk
            continue
        flat = chunk.reshape(-1)
        while flat.size:
            count = min(size - filled, flat.size)
            if count == size:
                piece = flat[:size]
            else:
                if not filled:
                    piece = np.empty(size, flat.dtype)
                piece[filled : filled + count] = flat[:count]
            flat, filled = flat[count:], (filled + count) % size
            if not filled:
                yield piece.reshape(shape)
