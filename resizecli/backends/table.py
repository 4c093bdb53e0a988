"""Tap tables: the border between the mathematics of a resize and the loops that compute it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from resizecli.arrays import Array


@dataclass(frozen=True, eq=False)
class Table:
    """Output i is the sum, left to right, of weights[i, t] * input[indices[i, t]]."""

    indices: NDArray[np.int64]
    weights: NDArray[np.float64]

    @classmethod
    def picking(cls, indices: Array) -> "Table":
        """Make the table that copies the inputs at `indices`."""
        return cls(indices.astype(np.int64)[:, None], np.ones((len(indices), 1)))

    @classmethod
    def of_matrix(cls, dense: Array) -> "Table":
        """Make the table in which every output has one tap on each input."""
        return cls(np.tile(np.arange(dense.shape[1]), (len(dense), 1)), dense)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, part: Any) -> "Table":
        return Table(self.indices[part], self.weights[part])

    @property
    def is_copy(self) -> bool:
        return self.weights.shape[1] == 1 and bool((self.weights == 1).all())

    def matrix(self, inputs: int) -> Array:
        """Return the dense matrix of outputs by inputs."""
        dense = np.zeros((len(self), inputs))
        np.add.at(dense, (np.arange(len(self))[:, None], self.indices), self.weights)
        return dense
