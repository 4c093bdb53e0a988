"""The operator in compiled, exported and traced graphs."""

import io
from fractions import Fraction

import numpy as np
import pytest

from resizecli import ResizeError, imresize, plan

torch = pytest.importorskip("torch")

BLUR = plan((2, 3, 9, 12), 0.5, axes=(2, 3), kernel=np.arange(12.0).reshape(3, 4))


class Shrink(torch.nn.Module):
    def forward(self, tensor):
        return imresize(tensor, 0.6)


def assert_same_with_gradients(ours, theirs, tensor):
    results = [function(tensor.requires_grad_()) for function in (ours, theirs)]
    assert torch.equal(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), tensor) for result in results))


def compiled(function, **options):
    return torch.compile(function, backend="aot_eager", **options)


def operator_call(program):
    (node,) = (node for node in program.graph.nodes if node.target == torch.ops.resizecli.resize.default)
    return node.target, node.args[1:]


def test_opcheck():
    operator, arguments = operator_call(torch.export.export(Shrink(), (torch.rand(2, 3, 9, 12),)))
    tensor = torch.rand(2, 3, 9, 12).contiguous(memory_format=torch.channels_last).requires_grad_()
    assert set(torch.library.opcheck(operator, (tensor, *arguments)).values()) == {"SUCCESS"}
    with pytest.raises(ResizeError, match="length of 9"):
        operator(torch.rand(2, 3, 8, 12), *arguments)


def test_compiles_to_one_graph():
    from resizecli.compat import interpolate

    def network(x):
        low = imresize(BLUR(x).sin(), size=(None, 9), axes=[2, 3], match="skimage", kernel="bspline")
        return interpolate(low, x.shape[2:], mode="bicubic", match="matlab")

    tensor = torch.rand(2, 3, 9, 12).contiguous(memory_format=torch.channels_last)
    assert_same_with_gradients(compiled(network, fullgraph=True), network, tensor)


def test_a_compiled_function_follows_its_arguments():
    def resize(x, scale, prepared):
        return prepared(imresize(x, scale, axes=(2, 3)))

    fast = compiled(resize, fullgraph=True)
    for shape, scale in (((2, 1, 8, 8), 0.5), ((3, 1, 9, 8), 0.7), ((3, 1, 9, 8), 0.69)):
        tensor = torch.rand(shape)
        prepared = plan(imresize(tensor, scale, axes=(2, 3)).shape, 1 + scale, axes=(2, 3))
        assert torch.equal(fast(tensor, scale, prepared), resize(tensor, scale, prepared))


def test_the_settings_in_a_program_of_the_first_release_still_apply():
    grid = '{"inputs":8,"outputs":4,"step":2.0,"offset":0.5,"scale":0.5,"appended":0,"bounded":false,"crop":null}'
    method = (
        '{"match":"matlab","kernel":"cubic","antialias":true,"padding":"reflect","sigma":2.0,"align_corners":false,'
        '"labels":false,"kernels":[],"prefilter":true,"single_precision":false}'
    )
    settings, tensor = f'{{"grids":[{grid},{grid}],"method":{method},"threads":null}}', torch.rand(8, 8, 3)
    expected = imresize(tensor, 0.5, axes=(0, 1))
    assert torch.equal(torch.ops.resizecli.resize(tensor, [0, 1], settings, torch.float32, False), expected)


def test_what_a_graph_cannot_hold_runs_outside_it():
    def resize(x, kernel):
        return imresize(x, Fraction(1, 2), kernel=kernel)

    fast, tensor = compiled(resize), torch.rand(8, 8)
    for kernel in (np.ones((3, 3)), np.eye(3)):
        assert torch.equal(fast(tensor, kernel), resize(tensor, kernel))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_and_takes_any_batch(strict):
    shapes, file = {"tensor": {0: torch.export.Dim("batch")}}, io.BytesIO()
    program = torch.export.export(Shrink(), (torch.rand(2, 3, 9, 12),), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    assert_same_with_gradients(torch.export.load(file).module(), Shrink(), torch.rand(5, 3, 9, 12))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_torchscript_gets_plain_operations():
    tensor, file = torch.rand(2, 3, 9, 12), io.BytesIO()
    torch.jit.save(torch.jit.trace(lambda x: BLUR(x), torch.zeros_like(tensor)), file)
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file)(tensor), BLUR(tensor))
