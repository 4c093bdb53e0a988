"""Slab by slab gives the same bytes as all at once, within the budget."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from resizecli import imresize3
from resizecli.imaging.recipe import Recipe
from resizecli.imaging.resize import resize
from resizecli.imaging.samples import Samples
from resizecli.resample.method import MATCHES, PADDINGS, resolve_method
from tests.formats.volume_support import volume
from tests.imaging.test_like import across
from tests.support import noise

BUDGETS = (1, 150_000, 1 << 40)  # one output plane at a time, a few, and all
SHAPES = {"ZYX": (37, 18, 20), "TZYX": (3, 23, 12, 10), "ZCYX": (23, 2, 12, 10), "ZYXC": (23, 12, 10, 2)}
CUSTOM = resolve_method(kernel=np.arange(60).reshape(3, 4, 5) / 1770).kernel


def streaming(array, axes="ZYX", chunk=701):
    """Chunks that end in the middle of rows."""
    flat = array.reshape(-1)
    samples = Samples(
        array.shape, array.dtype, lambda: (flat[at : at + chunk] for at in range(0, flat.size, chunk)), True
    )
    return replace(volume(array, axes, pass_order="ZYX"), samples=samples)


def assert_streams_the_same(array, axes, recipe):
    expected_notes = []
    whole = resize(volume(array, axes, pass_order="ZYX"), recipe, note=expected_notes.append).image.samples.read()
    for budget, threads in zip(BUDGETS, (1, 2, 2), strict=True):
        notes = []
        samples = resize(streaming(array, axes), recipe, threads, budget, notes.append).image.samples
        assert samples.streams
        np.testing.assert_array_equal(samples.read(), whole, strict=True)
        assert notes == expected_notes
    return whole


@pytest.mark.parametrize("axes", SHAPES)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("scales", [(0.5, 0.5, 0.5), (1.3, 0.7, 0.21), (0.6, 1.0, 1.7), (0.5, 0.5, 1.0)])
def test_equals_imresize3(axes, padding, scales):
    array = noise(SHAPES[axes], "i2")
    result = assert_streams_the_same(array, axes, Recipe("scale", scales, padding=padding))
    expected = imresize3(array, scales, axes=[*map(axes.index, "XYZ")], padding=padding)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("axes", SHAPES)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("options", [{"labels": True}, {"kernel": CUSTOM}], ids=["labels", "custom"])
def test_windows_that_are_not_separable(axes, padding, options):
    assert_streams_the_same(noise(SHAPES[axes], "u1") // 9, axes, Recipe("scale", (0.5,), padding=padding, **options))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(
    "recipe",
    [
        *(Recipe("scale", (0.7,), match=match) for match in MATCHES),
        Recipe("scale", (0.2,), kernel="nearest"),
        Recipe("scale", (1.5,), clamp=True),
        Recipe("scale", (0.5,), dtype="float64"),
        Recipe("scale", (1.0,), dtype="int16", clamp=True),
        Recipe("scale", (0.5, 1.0, 1.0)),
        Recipe("scale", (0.5,), modcrop=8),
        Recipe("scale", (2.0,), output_size=(21, 23, 47), fill=9),
        Recipe("size", (4, 4, 1)),
        Recipe("cover", (8, 8, 8)),
        Recipe("spacing", (1.7,)),
    ],
)
def test_options(dtype, recipe):
    assert_streams_the_same(noise(SHAPES["TZYX"], dtype), "TZYX", recipe)


@pytest.mark.parametrize("axes", SHAPES)
@pytest.mark.parametrize("steps", [(1.5, -0.8, -1.3), (1, 1, -1), (-1, 1, 0.7)])
@pytest.mark.parametrize("options", [{"fill": 9, "clamp": True}, {"fill": None}, {"labels": True, "fill": 99}], ids=str)
def test_flipped_reference_grids(axes, steps, options):
    array = noise(SHAPES[axes], "u1") // 9 + 20
    grid = across(volume(array, axes), np.diag(steps), (12, 14, 45))
    assert_streams_the_same(array, axes, Recipe("like", reference=grid, **options))


@pytest.mark.parametrize("step", [2, -2])
def test_memory_stays_within_the_budget(step):
    """With room for the program, although the whole volume would only just fit."""
    array, budget = np.zeros((256, 256, 256), "i2"), 40_000_000
    image = streaming(array, chunk=1 << 16)
    recipe = Recipe("like", reference=across(image, np.diag([2, 2, step]), (128, 128, 128)))
    resized = resize(image, recipe, 2, budget)
    resized.image.samples.read()  # loads the kernels
    tracemalloc.start()
    count = sum(chunk.size for chunk in resized.image.samples.chunks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 128**3
    assert peak < 0.6 * budget
