"""No kernel touches memory outside its arrays: every array here ends, or starts, at a page that faults."""

import ctypes
import math
import mmap
import subprocess
import sys
import weakref
from collections import defaultdict
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

from tests import internals
from tests.support import ROOT, index_of, noise, regions_of

IDLE = defaultdict(list)  # mappings by the size between their fences, since making one takes longer than a resize


def fenced_mapping(inner):
    with suppress(IndexError):
        return IDLE[inner].pop()
    mapping = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    address = np.frombuffer(mapping, np.uint8).ctypes.data
    for page in (0, mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + page), mmap.PAGESIZE, 0) == 0
    return mapping


def fenced(shape, dtype=float, *, at_end):
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    mapping = fenced_mapping(inner)
    array = np.ndarray(shape, dtype, mapping, offset=mmap.PAGESIZE + (inner - size) * at_end)
    weakref.finalize(array, IDLE[inner].append, mapping)
    return array


def exercise(at_end):
    import resizecli
    from resizecli import imresize
    from resizecli.backends.cpu import blending, program, turning
    from resizecli.backends.cpu.runner import run
    from resizecli.resample.oblique import Oblique
    from resizecli.resample.settings import resolve_method
    from resizecli.resample.values import ValueSteps

    def empty(shape, dtype=float):
        return fenced(shape, dtype, at_end=at_end)

    def contiguous(values, dtype=None):
        values = np.asarray(values, dtype)
        if isinstance(values.base, mmap.mmap):  # it is fenced already, and a kernel may be about to write to it
            return values
        copy = empty(values.shape, values.dtype)
        copy[...] = values
        return copy

    def scratch(size):
        memory = empty(max(size, 1), np.uint8)
        return memory, memory.ctypes.data

    imresize(noise((3, 3), "u1"), 2)  # compile before NumPy is patched
    random = np.random.default_rng(0)
    with (
        mock.patch.multiple(np, empty=empty, ascontiguousarray=contiguous),
        mock.patch.multiple(program, _scratch=scratch, BAND_BYTES=512, BYTES_PER_THREAD=1),
        mock.patch.multiple(blending, _FEWEST_PIXELS=0),
        mock.patch.multiple(turning, _FEW_BYTES=0),
    ):
        for trial in range(300):
            shape = random.choice([1, 2, 3, 5, 17, 33, 64, 70], 3)
            array = noise(shape, ["u1", "i2", "f4", "f8"][trial % 4])
            axes = random.permutation(3)[: random.integers(1, 4)]
            padding = random.choice(["reflect", "wrap", "zero"])
            scales = random.choice([0.1, 0.25, 0.5, 0.7, 1.3, 2], len(axes))
            imresize(array, scales, axes=axes, padding=padding, threads=2, kernel=random.choice(["cubic", "nearest"]))
            imresize(array, scales, axes=axes, padding=padding, labels=True)
            imresize(array, 0.5, axes=axes, padding=padding, kernel=np.ones(random.integers(1, 6, len(axes))))
            if trial % 10 == 0:
                rgba = resizecli.open(contiguous(noise((*shape[:2], 4), "u1")), axes="YXS")
                np.asarray(rgba.resize(scale=(scales[0], scales[-1]), padding=padding))
                turning.contiguous(contiguous(array).transpose(random.permutation(3))[::-1], 2)
            if trial % 4 == 1:
                method = resolve_method(padding=padding, labels=trial % 8 == 1)
                placement = random.uniform(-1.5, 1.5, (3, 4))
                oblique = Oblique((0, 1, 2), (5, 6, 7), placement, method)
                for region in regions_of((5, 6, 7), (5, 6, 7) if trial % 3 else (2, 6, 3)):
                    work = oblique.work_for(array.shape, region, ValueSteps(array.dtype, array.dtype))
                    run(work.chain, internals.gathered(lambda part, array=array: array[index_of(part)], work.inputs), 2)


def run_in_child(code):
    command = [
        sys.executable,
        "-c",
        f"import gc; gc.set_threshold(100_000); from tests.backends.test_bounds import *; {code}",
    ]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("at_end", [False, True])
def test_kernels_stay_inside_their_arrays(at_end):
    result = run_in_child(f"exercise({at_end})")
    assert result.returncode == 0, result.stderr


def test_the_fence_does_fault():
    assert run_in_child("ctypes.string_at(fenced(5, 'u1', at_end=True).ctypes.data, 6)").returncode < 0
