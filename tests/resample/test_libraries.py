"""Other libraries' conventions, against the libraries themselves."""

import numpy as np
import PIL.Image
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from resizecli import imresize, imresize3, plan
from tests.support import noise

LENGTH = st.one_of(st.integers(1, 12), st.integers(13, 150))
SIZE = st.tuples(LENGTH, LENGTH)
SCALE = st.one_of(
    st.sampled_from([0.25, 1 / 3, 0.5, 1.0, 1.05, 1.5, 2.0, 3.0]), st.integers(100, 3000).map(lambda n: n / 1000)
)
TARGET = st.one_of(st.fixed_dictionaries({"size": SIZE}), st.fixed_dictionaries({"scale": st.tuples(SCALE, SCALE)}))
PILLOW = {"cubic": "BICUBIC", "linear": "BILINEAR", "lanczos3": "LANCZOS"}


@pytest.mark.parametrize(
    ("match", "expected"), [("matlab", [0, 2, 4]), ("pillow", [0, 2, 4]), ("torch", [0, 1, 3]), ("opencv", [0, 1, 3])]
)
def test_nearest_on_a_ramp(match, expected):
    assert imresize(np.arange(5), size=3, axes=0, kernel="nearest", match=match).tolist() == expected


@pytest.mark.parametrize(("match", "expected"), [("torch", [0.7143, 2.2857]), ("onnx", [0.625, 2.375])])
def test_antialiased_edges(match, expected):
    result = imresize(np.arange(4.0), size=2, axes=0, kernel="linear", antialias=True, match=match)
    np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize(("match", "length"), [("matlab", 3), ("pillow", 3), ("torch", 2), ("opencv", 2), ("onnx", 2)])
def test_length_from_a_scale(match, length):
    assert plan((5,), 0.5, axes=0, match=match).shape == (length,)


@pytest.mark.parametrize("kernel", ["cubic", "linear", "lanczos3", "box", "hamming", "nearest"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
@settings(max_examples=150)
@given(SIZE, SIZE)
def test_pillow(kernel, dtype, shape, size):
    array = noise((*shape, 3) if dtype == "u1" else shape, dtype)
    theirs = PIL.Image.fromarray(array).resize(size[::-1], PIL.Image.Resampling[PILLOW.get(kernel, kernel.upper())])
    ours = imresize(array, size=size, kernel=kernel, match="pillow")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0 if dtype == "u1" else 1e-4)


def torch_call(kernel, antialias, align_corners, target, rank=2):
    prefix = {1: "", 2: "bi", 3: "tri"}[rank]
    options = {"mode": {"cubic": "bicubic", "linear": f"{prefix}linear", "lanczos3": "lanczos"}.get(kernel, kernel)}
    if kernel in ("cubic", "linear"):
        options["align_corners"] = align_corners
    return options | {"antialias": antialias, "size": target.get("size"), "scale_factor": target.get("scale")}


TORCH_MODES = [
    (kernel, antialias, aligned) for kernel in ("cubic", "linear") for antialias in (0, 1) for aligned in (0, 1)
]
TORCH_MODES += [("nearest", 0, 0), ("nearest-exact", 0, 0), ("area", 0, 0), ("lanczos3", 1, 0)]


@pytest.mark.parametrize(("kernel", "antialias", "aligned"), TORCH_MODES)
@pytest.mark.parametrize("dtype", ["u1", "f8"])
@settings(max_examples=150)
@given(SIZE, TARGET)
def test_torch(kernel, antialias, aligned, dtype, shape, target):
    torch = pytest.importorskip("torch")
    assume(all(n * s >= 1 for n, s in zip(shape, target.get("scale", (1, 1)), strict=True)))
    # torch itself fails, or repeats its first row, when such a result is one column wide.
    assume(not (antialias or dtype == "u1") or plan(shape, **target, match="torch").shape[1] > 1)
    dtype = "f4" if (kernel, dtype) in (("nearest", "f8"), ("nearest-exact", "f8"), ("area", "u1")) else dtype
    array = noise((1, 3, *shape), dtype)
    options = torch_call(kernel, bool(antialias), bool(aligned), target)
    theirs = torch.nn.functional.interpolate(torch.from_numpy(array), **options).numpy()
    ours = imresize(
        array, **target, axes=(2, 3), kernel=kernel, antialias=antialias, align_corners=aligned, match="torch"
    )
    np.testing.assert_allclose(ours, theirs, rtol=0, atol={"u1": 0, "f4": 2e-4, "f8": 1e-9}[dtype])


@pytest.mark.parametrize(("kernel", "aligned"), [("linear", 0), ("linear", 1), ("nearest", 0), ("area", 0)])
@given(
    st.sampled_from([1, 3]).flatmap(
        lambda rank: st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=rank, max_size=rank)
    )
)
def test_torch_lines_and_volumes(kernel, aligned, lengths):
    torch = pytest.importorskip("torch")
    shape, size = zip(*lengths, strict=True)
    array = noise((2, 1, *shape), "f4")
    options = torch_call(kernel, False, bool(aligned), {"size": size}, len(size))
    theirs = torch.nn.functional.interpolate(torch.from_numpy(array), **options).numpy()
    ours = imresize3(array, size=size, axes=range(2, array.ndim), kernel=kernel, align_corners=aligned, match="torch")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3)


@pytest.mark.parametrize(("kernel", "antialias", "aligned"), TORCH_MODES)
@settings(max_examples=30)
@given(SIZE, SIZE)
def test_torch_backward(kernel, antialias, aligned, shape, size):
    torch = pytest.importorskip("torch")
    dtype = "f4" if kernel.startswith("nearest") else "f8"
    tensor, gradient = torch.from_numpy(noise((1, 2, *shape), dtype)).requires_grad_(), noise((1, 2, *size), dtype)
    options = torch_call(kernel, bool(antialias), bool(aligned), {"size": size})
    torch.nn.functional.interpolate(tensor, **options).backward(torch.from_numpy(gradient))
    ours = plan(
        tensor.shape, size=size, axes=(2, 3), kernel=kernel, antialias=antialias, align_corners=aligned, match="torch"
    )
    np.testing.assert_allclose(ours.adjoint(gradient), tensor.grad, rtol=0, atol=0.05 if dtype == "f4" else 1e-8)


@pytest.mark.parametrize("kernel", ["cubic", "linear", "nearest", "nearest-exact", "area", "lanczos4"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
@settings(max_examples=150)
@given(SIZE, TARGET)
def test_opencv(kernel, dtype, shape, target):
    cv2 = pytest.importorskip("cv2")
    fy, fx = target.get("scale", (0, 0))
    assume("size" in target or (round(shape[0] * fy) and round(shape[1] * fx)))
    array = noise((*shape, 3), "u1").astype(dtype)
    size = target["size"][::-1] if "size" in target else None
    interpolation = getattr(cv2, f"INTER_{kernel.upper().replace('-', '_')}")
    theirs = cv2.resize(array, size, fx=fx, fy=fy, interpolation=interpolation)
    ours = imresize(array, **target, kernel=kernel, match="opencv")
    # OpenCV's positions are float32, which is worth this much on noise of 0 to 255.
    tolerance = 0 if kernel.startswith("nearest") else 1 if dtype == "u1" else 5e-3
    np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kernel", ["linear", "area"])
@pytest.mark.parametrize("factor", [2, 4])
def test_opencv_rounds_whole_shrinks_exactly(kernel, factor):
    cv2 = pytest.importorskip("cv2")
    array = noise((80, 120, 3), "u1")
    theirs = cv2.resize(
        array, None, fx=1 / factor, fy=1 / factor, interpolation=getattr(cv2, f"INTER_{kernel.upper()}")
    )
    np.testing.assert_array_equal(imresize(array, 1 / factor, kernel=kernel, match="opencv"), theirs)
