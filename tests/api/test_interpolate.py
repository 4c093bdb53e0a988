"""`compat.interpolate`, against torch's own function."""

import inspect

import numpy as np
import pytest

from resizecli import ResizeError, compat, imresize, imresize3

torch = pytest.importorskip("torch")
theirs = torch.nn.functional.interpolate

LENGTHS = (9, 12, 7)
MODES = [
    *((count, {"mode": mode}) for count in (1, 2, 3) for mode in ("nearest", "nearest-exact", "area")),
    *(
        (count, {"mode": mode, "align_corners": aligned})
        for count, mode in ((1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear"))
        for aligned in (None, True)
    ),
    *((2, {"mode": mode, "antialias": True}) for mode in ("bilinear", "bicubic", "lanczos")),
]


def test_the_signature_is_torchs():
    ours, original = (
        [(name, each.default) for name, each in inspect.signature(function).parameters.items()]
        for function in (compat.interpolate, theirs)
    )
    assert ours == [*original, ("match", "torch")]


@pytest.mark.parametrize(("count", "options"), MODES)
def test_results_and_gradients(count, options):
    generator = torch.Generator().manual_seed(0)
    tensor = torch.rand(2, 3, *LENGTHS[:count], generator=generator, requires_grad=True)
    for target in (
        {"size": 5},
        {"size": (14, 5, 8)[:count]},
        {"scale_factor": 2},
        {"scale_factor": 0.62, "recompute_scale_factor": True},
    ):
        results = [function(tensor, **target, **options) for function in (compat.interpolate, theirs)]
        torch.testing.assert_close(*results)
        gradient = torch.rand(results[0].shape, generator=generator)
        torch.testing.assert_close(*(torch.autograd.grad(result, tensor, gradient) for result in results))
    results = [function(tensor, scale_factor=[1.7] * count, **options) for function in (compat.interpolate, theirs)]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 4, "scale_factor": 2},
        {"size": (4,)},
        {"size": (4.5, 4)},
        {"size": (None, 4)},
        {"size": 4, "recompute_scale_factor": True},
        {"size": 4, "align_corners": False},
        {"size": 4, "antialias": True},
        {"size": 4, "mode": "cubic"},
        {"size": 4, "mode": "trilinear"},
        {"size": 4, "mode": "lanczos"},
        {"scale_factor": 0.01},
    ],
)
def test_what_torch_refuses_is_refused(options):
    with pytest.raises((ValueError, TypeError, RuntimeError)):
        theirs(torch.ones(1, 1, 8, 8), **options)
    with pytest.raises(ResizeError):
        compat.interpolate(torch.ones(1, 1, 8, 8), **options)


@pytest.mark.parametrize("antialias", [{}, {"antialias": False}])
@pytest.mark.parametrize(("count", "resize"), [(2, imresize), (3, imresize3)])
def test_matlab_on_each_item_and_channel(count, resize, antialias):
    tensor = torch.rand(2, 3, *LENGTHS[:count])
    result = compat.interpolate(tensor, scale_factor=0.3, mode="bicubic", match="matlab", **antialias)
    np.testing.assert_array_equal(result[1, 2].numpy(), resize(tensor[1, 2].numpy(), 0.3, **antialias), strict=True)
