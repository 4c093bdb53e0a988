"""Tensors under a torch or a Triton other than the one that is installed. These tests only imitate them."""

import subprocess
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from resizecli import ResizeError, imresize, plan
from tests.support import ROOT, noise

torch = pytest.importorskip("torch")


class Without(ModuleType):
    """A module that lacks some of another's names, and has its own for some."""

    def __init__(self, module, lacks, **own):
        vars(self).update(own, _module=module, _lacks=lacks)

    def __getattr__(self, name):
        if name in self._lacks:
            raise AttributeError(name)
        return getattr(self._module, name)


def imitate():
    tensor, resize = torch.tensor(noise((9, 12), "f8")), plan((9, 12), 0.6)
    with mock.patch.multiple(torch, __version__="2.2.2+cu121", compiler=SimpleNamespace()):
        for call in (resize, lambda tensor: imresize(tensor, 0.6)):
            with pytest.raises(ResizeError, match=r"need torch 2\.4 or later, and this is 2\.2\.2"):
                call(tensor)

    # Our modules see a torch with no private names, and without the public ones that came after 2.4.
    other = Without(
        torch,
        [],
        _C=SimpleNamespace(),
        Tag=Without(torch.Tag, ["cudagraph_unsafe"]),
        library=Without(torch.library, ["register_vmap"]),
        compiler=Without(torch.compiler, ["is_exporting"]),
    )
    sys.modules["torch"] = other
    import resizecli.api.tensors.operator  # noqa: F401

    sys.modules["torch"] = torch
    expected, gradient = resize(tensor.numpy()), noise(resize.shape, "f8", seed=1)
    np.testing.assert_array_equal(resize(tensor), expected)
    np.testing.assert_array_equal(torch.vmap(resize)(tensor[None])[0], expected)
    np.testing.assert_array_equal(torch.func.jvp(resize, (tensor,), (tensor,))[1], expected)
    resize(tensor.requires_grad_()).backward(torch.tensor(gradient))
    np.testing.assert_allclose(tensor.grad, resize.adjoint(gradient))


def test_an_old_torch_is_refused_and_no_private_name_is_needed():
    # The operator is registered once in a process.
    command = [sys.executable, "-c", "from tests.api.test_other_torches import imitate; imitate()"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def kernel_module():
    pytest.importorskip("triton")
    from resizecli.backends import triton

    return triton


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1"])
def test_cuda_gives_the_same_bits_when_triton_cannot_build_its_launcher(dtype, kernel_module, monkeypatch):
    from resizecli.api.tensors import running

    launch = mock.Mock(side_effect=subprocess.CalledProcessError(1, "gcc"))
    monkeypatch.setattr(kernel_module, "weigh", mock.MagicMock(__getitem__=lambda *_: launch))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(running, "_backend_for", lambda work: running._cuda_backend.__wrapped__(work.device))
    monkeypatch.setattr("resizecli.api.tensors.operator.prepared", running.prepared.__wrapped__)
    array = noise((9, 38), dtype)
    np.testing.assert_array_equal(imresize(torch.tensor(array), 0.37), imresize(array, 0.37), strict=True)
    launch.assert_called_once()


def test_a_kernel_whose_private_names_differ_is_launched_in_the_public_way(kernel_module, monkeypatch):
    from resizecli.backends.table import Table

    launch = mock.Mock(return_value=object())
    monkeypatch.setattr(kernel_module, "weigh", mock.MagicMock(__getitem__=lambda *_: launch))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    step = kernel_module.TritonBackend(torch.device("cpu")).weighing(0, Table.picking(np.arange(2)), torch.float32)
    tensor = torch.ones(2)
    assert step(tensor).shape == step(tensor).shape == (2,)
    assert launch.call_count == 2
