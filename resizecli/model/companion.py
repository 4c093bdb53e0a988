"""What travels with an image: the files beside it, and its validity mask. Importing this loads no NumPy."""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from resizecli.arrays import Array
    from resizecli.sources.source import Source

Kind = Literal["bvec", "bval", "bids", "world", "projection", "aux", "mask", "overviews"]


class Companion(NamedTuple):
    """A file beside an image that is a part of it, such as its gradients or its world file."""

    kind: Kind
    name: str
    data: bytes | None = None  # a mask's is made only when it is written, and overviews are never written
    is_unchanged: bool = False  # the input's own file of this kind is true of the output too


class Mask(NamedTuple):
    """Which pixels of an image hold data. It stays as it is while the image is turned or cropped."""

    samples: "Source"  # uint8 with the axes ZYX, and 0 where there is no data
    to_mask: "Array"  # from the image's index (x, y, z, 1) to the mask's own
    is_internal: bool = False  # it lies inside the image's file
