"""The Triton kernel and the plain torch operations, against the CPU's kernels.

The tests with "gpu" in their names need one. Without it, Triton's interpreter runs the same kernel.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

from resizecli import ResizeError, imresize, plan
from tests.support import ROOT, noise

torch = pytest.importorskip("torch")
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

CUSTOM = {"scale": 0.5, "kernel": np.arange(12.0).reshape(3, 4) / 66, "padding": "exclude"}
OPTIONS = [
    {"scale": 0.6},
    {"scale": 0.5, "kernel": "linear", "match": "opencv"},
    {"scale": 2, "kernel": "linear", "match": "skimage"},  # rounds half to even
    {"size": (20, 5), "match": "torch"},
    {"scale": 1},
    {"scale": 2, "output_size": (19, 75)},
    {"scale": 0.25, "kernel": "nearest"},
    {"scale": 1.5, "match": "nnunet", "kernel": ["nearest", "bspline"]},
    {"scale": 0.7, "match": "matlab-double"},
    CUSTOM,
]
TYPES = [("u1", None), ("f4", None), ("f8", None), ("f2", None), ("u1", "f4"), ("f4", "u1"), ("i2", "f4"), ("i2", None)]


def compare(device, options, src, dst=None, *, exact, shape=(2, 3, 9, 38), channels_last=False):
    """Compare a result and its gradient with those of arrays. `exact` asks for the same bits in the result."""
    array = noise(shape, src)
    if array.dtype.kind == "f" and "match" not in options:
        array[0, 0, 4, 5] = np.nan
    resize, tensor = plan(shape, axes=(2, 3), dtype=dst, **options), torch.tensor(array, device=device)
    if channels_last:
        tensor = tensor.contiguous(memory_format=torch.channels_last)
    result, expected = resize(tensor.requires_grad_(tensor.is_floating_point())), resize(array)
    assert result.device == tensor.device
    if expected.dtype.kind != "f" or (exact and options is not CUSTOM):
        np.testing.assert_array_equal(result.numpy(force=True), expected, strict=True)
    else:
        assert_close(result, expected)
    if result.requires_grad and options.get("match") != "nnunet":  # whose clip is not linear
        gradient = noise(resize.shape, expected.dtype, seed=1)
        result.backward(torch.tensor(gradient, device=device))
        assert_close(tensor.grad, resize.adjoint(gradient))


def assert_close(tensor, expected):
    tolerance = 8 * np.finfo(expected.dtype).eps * np.nanmax(np.abs(expected))
    np.testing.assert_allclose(tensor.numpy(force=True), expected, rtol=0, atol=tolerance, strict=True)


@pytest.fixture
def choose_backend(monkeypatch):
    from resizecli.api.tensors.running import prepared

    prepared.cache_clear()
    yield lambda name: monkeypatch.setenv("RESIZECLI_BACKEND", name)
    prepared.cache_clear()


@pytest.mark.parametrize("options", OPTIONS)
def test_plain_operations(options, choose_backend):
    choose_backend("torch")
    for src, dst in TYPES:
        compare("cpu", options, src, dst, exact=src == "f8", channels_last=src == "f4")


def test_plain_operations_use_no_float64_and_no_cpu_kernel(choose_backend, monkeypatch):
    from torch.utils._python_dispatch import TorchDispatchMode

    from resizecli.api.tensors import running

    class Types(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            seen.update(each.dtype for each in (result, *arguments) if isinstance(each, torch.Tensor))
            return result

    def watched(tensor, step):
        with Types():
            return step(tensor)

    seen, prepare = set(), running.prepare
    choose_backend("torch")
    monkeypatch.setattr(running, "run", None)
    monkeypatch.setattr(running, "prepare", lambda *work: lambda tensor: watched(tensor, prepare(*work)))
    for options in (OPTIONS[0], CUSTOM):
        imresize(torch.ones(9, 12, requires_grad=True), **options).sum().backward()
    assert seen == {torch.float32, torch.int64}


def test_an_unknown_back_end_is_refused(choose_backend):
    choose_backend("metal")
    with pytest.raises(ResizeError, match="torch or triton"):
        imresize(torch.ones(4, 4), 2)


def interpret():
    imresize(torch.ones(2, 2, requires_grad=True), 2, kernel="linear").sum().backward()
    assert "resizecli.backends.triton" in sys.modules
    assert not {"numba", "llvmlite", "torch._dynamo"} & sys.modules.keys()

    small = {"exact": True, "shape": (1, 1, 9, 38)}
    for options in OPTIONS[:7]:
        compare("cpu", options, "u1", **small)
    for src, dst in (("f8", None), ("f2", None), ("f4", "u1"), ("i2", "f4")):
        compare("cpu", {"scale": 0.7, "kernel": "linear"}, src, dst, **small)
    compare("cpu", CUSTOM, "f4", **small)
    compare("cpu", OPTIONS[0], "f4", exact=True, shape=(2, 3, 5, 12), channels_last=True)
    compare("cpu", {"scale": 0.9, "kernel": "linear"}, "f4", exact=True, shape=(1, 1, 5, 600))  # several tiles


def test_the_kernel_in_the_interpreter():
    pytest.importorskip("triton")
    # Triton reads its variable when it is imported, so this needs a process of its own.
    environment = os.environ | {"TRITON_INTERPRET": "1", "RESIZECLI_BACKEND": "triton"}
    command = [sys.executable, "-c", "from tests.backends.test_torch_backends import interpret; interpret()"]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("capability", "kind", "width"), [(80, "u8", 1), (80, "bf16", 64), (90, "fp32", 64), (90, "u8", 3)]
)
def test_the_kernel_compiles_without_fused_multiply_add(capability, kind, width, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from resizecli.backends.triton import COMPILER_OPTIONS, tiling, weigh

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    values = (False, True, triton.language.int32, *tiling(width, 16))
    types = [f"*{kind}", f"*{kind}", "*i32", "*fp64", *["i32"] * 5, *["constexpr"] * len(values)]
    constants = dict(zip(weigh.arg_names[-len(values) :], values, strict=True))
    source = triton.compiler.ASTSource(weigh, dict(zip(weigh.arg_names, types, strict=True)), constants)
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), COMPILER_OPTIONS)
    assert kernel.asm["cubin"]
    assert "mul.rn.f64" in kernel.asm["ptx"]
    assert "fma." not in kernel.asm["ptx"]


@needs_a_gpu
@pytest.mark.parametrize(("src", "dst"), TYPES)
@pytest.mark.parametrize("options", OPTIONS)
def test_gpu_gives_the_bits_of_the_cpu(options, src, dst):
    for _ in range(2):  # the second launch takes a shorter way
        compare("cuda", options, src, dst, exact=True)


@needs_a_gpu
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("src", ["u1", "f4"])
@pytest.mark.parametrize("scale", [0.25, 0.37, 1.7])
def test_gpu_on_pictures(scale, src, channels_last):
    compare("cuda", {"scale": scale}, src, exact=True, shape=(2, 3, 339, 1024), channels_last=channels_last)


@needs_a_gpu
def test_gpu_bfloat16_autocast_and_odd_addresses():
    flat = torch.randn(1 + 64 * 64, device="cuda")
    for tensor in (flat[:-1], flat[1:], flat.bfloat16()[:-1], flat.bfloat16()[1:]):
        with torch.autocast("cuda"):
            result = imresize(tensor.view(64, 64), 0.37)
        assert torch.equal(result.cpu(), imresize(tensor.view(64, 64).cpu(), 0.37))


@needs_a_gpu
def test_gpu_with_more_samples_than_int32_counts():
    if torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("the GPU has too little memory")
    tensor = torch.randint(256, (600, 2048, 2048), dtype=torch.uint8, device="cuda")
    for match in ("matlab", "pillow"):  # their first passes are along different axes
        result = imresize(tensor, 0.3, axes=(1, 2), match=match)
        assert torch.equal(result[-1].cpu(), imresize(tensor[-1].cpu(), 0.3, match=match))


@needs_a_gpu
def test_gpu_never_waits_for_the_host_and_joins_a_cuda_graph():
    from resizecli.api.tensors.running import prepared

    tensor, graph = torch.rand(3, 64, 64, device="cuda", requires_grad=True), torch.cuda.CUDAGraph()
    imresize(tensor, 0.4, axes=(1, 2)).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        imresize(tensor, 0.4, axes=(1, 2)).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    tensor = tensor.detach()
    with torch.cuda.graph(graph):
        result = imresize(tensor, 0.4, axes=(1, 2))
    prepared.cache_clear()
    imresize(tensor.normal_(), 0.41, axes=(1, 2))  # its tables would take the place of freed ones
    graph.replay()
    assert torch.equal(result.cpu(), imresize(tensor.cpu(), 0.4, axes=(1, 2)))


@needs_a_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_gpu_compiled(mode):
    def double(x):
        return imresize(x * 2, 0.4, axes=(2, 3))

    fast = torch.compile(double, fullgraph=True, mode=mode)
    for _ in range(4):
        tensor = torch.rand(2, 3, 40, 64, device="cuda", requires_grad=True)
        results = [function(tensor) for function in (fast, double)]
        assert torch.equal(*results)
        assert torch.equal(*(torch.autograd.grad(result.sum(), tensor)[0] for result in results))
