import subprocess
import sys

import numpy as np
import pytest

from resizecli import ResizeError, imresize, imresize3, plan
from tests.support import noise

torch = pytest.importorskip("torch")

OPTIONS = [
    {"scale": 0.6},
    {"size": (20, 5), "match": "torch"},
    {"scale": 2, "output_size": (19, 23)},
    {"scale": 0.5, "kernel": np.arange(12.0).reshape(3, 4), "padding": "exclude"},
]


def check(device, options):
    array = noise((2, 3, 9, 12), "f8")
    resize = plan(array.shape, axes=(2, 3), **options)
    tensor, gradient = torch.tensor(array, device=device, requires_grad=True), noise(resize.shape, "f8")
    result = imresize(tensor, axes=(2, 3), **options)
    result.backward(torch.tensor(gradient, device=device))
    assert result.device == tensor.device
    np.testing.assert_allclose(result.numpy(force=True), resize(array), atol=1e-8)
    np.testing.assert_allclose(tensor.grad.cpu(), resize.adjoint(gradient), atol=1e-8)


@pytest.mark.parametrize("options", OPTIONS)
def test_forward_and_backward(options):
    check("cpu", options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_gpu():
    for options in OPTIONS:
        check("cuda", options)


def test_a_tensor_stays_on_its_device_and_keeps_its_type():
    result = imresize3(torch.empty((8, 8, 8), device="meta", dtype=torch.bfloat16), 0.5)
    assert (result.device.type, result.dtype, result.shape) == ("meta", torch.bfloat16, (4, 4, 4))


def test_integer_tensors_are_exact():
    array = noise((20, 30), "u1")
    np.testing.assert_array_equal(imresize(torch.from_numpy(array), 0.7).numpy(), imresize(array, 0.7), strict=True)


def test_arrays_do_not_import_torch():
    code = "import resizecli, sys; resizecli.imresize([[1.0]], 2); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_complex_tensor_does_not_lose_its_imaginary_part():
    with pytest.raises(ResizeError, match="complex"):
        imresize(torch.ones((4, 4), dtype=torch.complex64), 2, dtype="f4")


def test_the_adjoint_takes_a_tensor_that_has_a_gradient():
    assert plan((4, 4), 2).adjoint(torch.ones((8, 8), requires_grad=True)).sum() == pytest.approx(64)
