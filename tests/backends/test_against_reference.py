"""Every kernel and schedule gives the plain reference's bits."""

import dataclasses
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resizecli import imresize
from resizecli.api import arrays
from resizecli.backends.cpu import native, program
from resizecli.backends.stages import Pass, Table
from resizecli.resample.convention import convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import PADDINGS
from resizecli.resample.settings import resolve_method
from tests import reference
from tests.support import ROOT, noise

TYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]
LENGTHS = st.one_of(st.integers(1, 5), st.integers(6, 40), st.sampled_from([63, 64, 65, 100, 131]))
SCALES = st.one_of(st.sampled_from([0.25, 1 / 3, 0.5, 0.99, 1.0, 1.5, 2.0]), st.floats(0.05, 2.5))
LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "rolled": lambda array: np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0),
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}


@st.composite
def problems(draw):
    shape = draw(st.lists(LENGTHS, min_size=1, max_size=4).filter(lambda shape: np.prod(shape) < 30_000))
    axes = draw(st.lists(st.sampled_from(range(len(shape))), min_size=1, max_size=3, unique=True))
    options = {
        "kernel": draw(st.sampled_from(list(reference.WIDTHS))),
        "antialias": draw(st.booleans()),
        "padding": draw(st.sampled_from(["reflect", "mirror", "replicate", "wrap"])),
    }
    return shape, axes, [draw(SCALES) for _ in axes], options


@pytest.fixture(params=[False, True], ids=["as-tuned", "tiny-bands"])
def schedule(request, monkeypatch):
    """Tiny bands make small arrays use rings, many bands and every thread, as large ones do."""
    from resizecli.resample import separable

    separable._reused.cache_clear()
    arrays._plans.clear()
    if request.param:
        monkeypatch.setattr(program, "BAND_BYTES", 64)
        monkeypatch.setattr(program, "BYTES_PER_THREAD", 1)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.usefixtures("schedule")
@settings(max_examples=60)
@given(problems(), st.sampled_from(list(LAYOUTS)), st.integers(1, 5))
def test_random_problems(dtype, problem, layout, threads):
    shape, axes, scales, options = problem
    array = LAYOUTS[layout](noise(shape, dtype))
    untouched = array.copy()
    result = imresize(array, scales, axes=axes, threads=threads, **options)
    np.testing.assert_array_equal(result, reference.imresize(array, scales, axes, **options), strict=True)
    np.testing.assert_array_equal(array, untouched)
    assert not np.shares_memory(result, array)


@pytest.mark.parametrize("scales", [(0.27, 0.27), (0.6, 0.25), (0.25, 0.25), (2, 1.3)])
def test_large_picture(scales):
    array = noise((701, 903, 3), "u1")
    np.testing.assert_array_equal(imresize(array, scales, threads=3), reference.imresize(array, scales, (0, 1)))


@pytest.mark.parametrize("kernel", ["cubic", "linear", "box", "lanczos3"])
@pytest.mark.parametrize("scale", [1 / 6, 1 / 3, 0.4, 0.5, 0.75, 1.5, 2, 3])
@pytest.mark.parametrize("levels", [(0, 1), (0, 255), (127, 128), (254, 255, 0, 3)])
def test_sums_on_and_near_a_half(kernel, scale, levels):
    array = np.random.default_rng(1).choice(np.uint8(levels), (90, 200))
    expected = reference.imresize(array, (scale, scale), (0, 1), kernel)
    np.testing.assert_array_equal(imresize(array, scale, kernel=kernel), expected)


@pytest.mark.parametrize("taps", [2, 3, 16, 101, 2000])
@pytest.mark.parametrize("size", [0.01, 1, 30, 1e4])
@pytest.mark.parametrize("dyadic", [False, True])
def test_worst_case_tables(taps, size, dyadic):
    """Long tables with large weights that cancel, and each output's sum steered to within 1e-7 of a half."""
    random = np.random.default_rng(taps)
    array = np.repeat(random.integers(1, 256, (taps, 1), np.uint8), 70, axis=1)
    weights = random.uniform(-size, size, (300, taps))
    aims = random.integers(0, 255, 300) + 0.5 + random.uniform(-1e-7, 1e-7, 300)
    weights[:, -1] += (aims - weights @ array[:, 0]) / array[-1, 0]
    if dyadic:
        weights = np.round(weights * 64) / 64
    table = Table(np.tile(np.arange(taps), (300, 1)), weights)
    result = program.Program([Pass(0, table, array.dtype)], array.shape, array.dtype, 1)(array)
    np.testing.assert_array_equal(result, reference.weigh(array, 0, table.indices, weights))


@pytest.mark.parametrize("scale", [0.4, 1.7, 3])
@pytest.mark.parametrize("kernel", ["cubic", "linear", "nearest"])
def test_nan_and_infinity_spread_as_in_matlab(scale, kernel):
    array = noise((40, 50), "f8")
    array[7, 9], array[30, 31] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = reference.imresize(array, (scale, scale), (0, 1), kernel, kernel != "nearest")
    np.testing.assert_array_equal(imresize(array, scale, kernel=kernel), expected)


def test_callers_on_many_threads():
    array = noise((600, 700, 3), "u1")
    expected = imresize(array, 0.37, threads=1)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(lambda _: imresize(array, 0.37, threads=4), range(32)):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_resize():
    import multiprocessing

    array = noise((600, 700, 3), "u1")
    expected = imresize(array, 0.5)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(imresize, (array, 0.5)).get(60), expected)


def _narrower_cpus():
    from resizecli.backends.cpu.native import cpu

    # Without AVX-512, the other tests have run the kernels for AVX2 already.
    return [("generic", "")] + ([("haswell", "+avx2,+fma")] if "+avx512bw" in cpu()[1] else [])


@pytest.mark.parametrize(("name", "features"), _narrower_cpus())
def test_other_cpus(name, features):
    chosen = "(random_problems and tiny and (u1 or i2 or f4 or f8)) or near_a_half or worst_case or large_picture"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("match", "kernel"),
    [("matlab", "cubic"), ("matlab", "linear"), ("pillow", "cubic"), ("opencv", "cubic"), ("scipy", "bspline")],
)
@settings(max_examples=100)
@given(
    st.integers(1, 900),
    st.one_of(SCALES, st.floats(0.002, 9), st.fractions("1/64", 4, max_denominator=64)),
    st.sampled_from(PADDINGS),
    st.booleans(),
)
def test_compiled_tables_have_the_bits_of_plain_ones(match, kernel, inputs, scale, padding, antialias):
    method = resolve_method(match=match, kernel=kernel, padding=padding, antialias=antialias)
    convention = convention_of(dataclasses.replace(method, prefilter=False))
    grid, tables = Grid.of_scale(inputs, math.ceil(inputs * scale), float(scale)), []
    for is_compiled in (False, True):
        with mock.patch.object(native, "is_in_use", return_value=is_compiled):
            tables.append(convention.table(grid, [grid], np.arange(grid.outputs)))
    np.testing.assert_array_equal(tables[1].indices, tables[0].indices, strict=True)
    assert tables[1].weights.tobytes() == tables[0].weights.tobytes()


@pytest.mark.parametrize("taps", [1, 2, 3, 5, 8, 13, 32])
@pytest.mark.parametrize("bits", [6, 7, 12, 17, 50])
@pytest.mark.parametrize("lobes", [0, 0.2, 0.45, 0.9])
def test_digits_never_overflow(taps, bits, lobes):
    """Black and white in every pattern drive each digit's sum to its ends."""
    random = np.random.default_rng(taps * bits)
    weights = random.dirichlet(np.full(taps, 0.5), 40) * (1 + lobes) - random.dirichlet(np.ones(taps), 40) * lobes
    table = Table(np.tile(np.arange(taps), (40, 1)), np.round(weights * 2.0**bits) / 2.0**bits)
    array = np.hstack(
        [random.choice(np.uint8([0, 255]), (taps, 4000)), noise((taps, 4000), "u1"), np.uint8(weights.T > 0) * 255]
    )
    result = program.Program([Pass(0, table, array.dtype)], array.shape, array.dtype, 1)(array)
    np.testing.assert_array_equal(result, reference.weigh(array, 0, table.indices, table.weights))
