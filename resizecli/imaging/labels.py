"""Label maps: colours as single labels, and which labels a resize lost."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging.samples import Array, Samples

_MOST_NAMED = 20


def packed(samples: Samples) -> Samples:
    """Each pixel's channels as one integer, on a last axis of length 1."""
    pixel_bytes = samples.shape[-1] * samples.dtype.itemsize
    if pixel_bytes > 8:
        raise ResizeError("a label map's colours can have at most 64 bits; use --no-labels")
    kind = np.dtype(f"u{1 << (pixel_bytes - 1).bit_length()}")

    def pack(pixels: Array) -> Array:
        padded = np.zeros((*pixels.shape[:-1], kind.itemsize // pixels.itemsize), pixels.dtype)
        padded[..., : pixels.shape[-1]] = pixels
        return padded.view(kind)

    return samples.transform(pack, (*samples.shape[:-1], 1), kind)


def unpacked(samples: Samples, original: Samples) -> Samples:
    channels = original.shape[-1]
    return samples.transform(
        lambda labels: np.ascontiguousarray(labels).view(original.dtype)[..., :channels],
        (*samples.shape[:-1], channels),
        original.dtype,
    )


class Census:
    """Counts the labels that pass through on their way in and out."""

    def __init__(self, name: Callable[[Array], object], note: Callable[[str], None]) -> None:
        self._name, self._note = name, note
        self._before: list[Array] = []

    def inputs(self, samples: Samples) -> Samples:
        return replace(samples, chunks=lambda: _counted(samples, self._before))

    def outputs(self, samples: Samples) -> Samples:
        def chunks() -> Iterator[Array]:
            after: list[Array] = []
            yield from _counted(samples, after)
            before = np.concatenate(self._before)
            vanished = np.setdiff1d(before[before == before], np.concatenate(after))
            if len(vanished):
                names = ", ".join(str(self._name(label)) for label in vanished[:_MOST_NAMED, None])
                more = f" and {len(vanished) - _MOST_NAMED} more" if len(vanished) > _MOST_NAMED else ""
                self._note(f"{len(vanished)} label{'s' * (len(vanished) > 1)} vanished: {names}{more}")

        return replace(samples, chunks=chunks)


def _counted(samples: Samples, found: list[Array]) -> Iterator[Array]:
    for chunk in samples.chunks():
        flat = chunk.reshape(-1)
        changes = flat[1:][flat[1:] != flat[:-1]]  # far fewer to sort
        found.append(np.unique(np.concatenate([flat[:1], changes])))
        yield chunk
