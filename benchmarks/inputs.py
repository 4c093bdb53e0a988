"""Made-up inputs that compress like real ones: flat pictures would flatter the codecs."""

from functools import cache

import numpy as np

from resizecli import imresize, imresize3
from resizecli.arrays import Array


@cache
def photo(width: int, height: int) -> Array:
    """Detail at every scale, colours that vary slowly, and sensor noise. As PNG it takes about 12 bits a pixel."""
    random = np.random.default_rng(width)
    values = 120 + random.standard_normal((height, width, 3), np.float32) * 1.5
    for octave in range(1, 9):
        shape = (max(2, height >> octave), max(2, width >> octave), 3 if octave > 4 else 1)
        values += imresize(random.standard_normal(shape, np.float32) * (2 + 2.5 * octave), size=(height, width))
    return values.clip(0, 255).astype(np.uint8)


@cache
def ct(shape: tuple[int, int, int] = (512, 512, 300)) -> Array:
    """A body with organs and noise in air, inside a round field of view."""
    random = np.random.default_rng(0)
    x, y = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    organs = imresize3(random.standard_normal((24, 24, 12), np.float32) * 120, size=shape)
    values = np.where(((x / 0.8) ** 2 + (y / 0.55) ** 2 < 1)[..., None], organs, np.float32(-1000))
    values += random.standard_normal(shape, np.float32) * 12
    values[x**2 + y**2 > 1] = -1024
    return values.astype(np.int16)
