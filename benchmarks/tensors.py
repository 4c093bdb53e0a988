"""Tensors at 1/4, forward and backward, beside torch's antialiased bicubic.

`python -m benchmarks.tensors` needs only torch and NumPy beside resizecli, and prints the GPU's rows if there is one.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.nn import functional

from benchmarks.timing import OURS, Row, race
from resizecli import imresize

SHAPES = ((16, 3, 256, 256), (2, 3, 1356, 2040))
GPU_SHAPES = (*SHAPES, (64, 3, 1024, 1024))
GPU_CALLS = 50  # are queued before each wait, as in a training loop

RESIZES = {
    OURS: partial(imresize, scale=1 / 4, axes=(2, 3)),
    "torch": partial(functional.interpolate, scale_factor=1 / 4, mode="bicubic", antialias=True),
}


def _both_ways(tensor: torch.Tensor) -> dict[str, Callable[[], object]]:
    tensor = tensor.detach().requires_grad_()
    gradient = torch.rand_like(RESIZES["torch"](tensor))

    def both_ways(resize: Callable) -> object:
        return torch.autograd.grad(resize(tensor), tensor, gradient)

    return {name: partial(both_ways, resize) for name, resize in RESIZES.items()}


def _name(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {'x'.join(map(str, tensor.shape))}"


def tensors() -> Iterator[Row]:
    for shape in SHAPES:
        tensor = torch.rand(shape)
        yield from race(f"{_name(tensor)} tensor at 1/4, forward and backward", _both_ways(tensor), rounds=4, calls=8)


def _race_on_gpu(work: str, contenders: dict[str, Callable[[], object]]) -> Row:
    def queued(contender: Callable[[], object]) -> None:
        for _ in range(GPU_CALLS):
            contender()
        torch.cuda.synchronize()

    (row,) = race(work, {name: partial(queued, each) for name, each in contenders.items()}, rounds=4, calls=4)
    return row._replace(our_seconds=row.our_seconds / GPU_CALLS, peer_seconds=row.peer_seconds / GPU_CALLS)


def gpu() -> Iterator[Row]:
    for shape in GPU_SHAPES:
        tensor = torch.rand(shape, device="cuda")
        yield _race_on_gpu(f"{_name(tensor)}, forward and backward", _both_ways(tensor))
        yield _race_on_gpu(f"{_name(tensor)}, forward", {name: partial(f, tensor) for name, f in RESIZES.items()})


def bandwidth() -> str:
    """Compare with a copy, counting the bytes of the input and of the result once each."""
    tensor = torch.rand(GPU_SHAPES[-1], device="cuda")
    row = _race_on_gpu("", {OURS: partial(RESIZES[OURS], tensor), "copy": tensor.clone})
    ours, copy = (tensor.nbytes + RESIZES[OURS](tensor).nbytes) / row.our_seconds, 2 * tensor.nbytes / row.peer_seconds
    return f"{_name(tensor)}, forward: {ours / 1e9:,.0f} GB/s; a copy on the device: {copy / 1e9:,.0f} GB/s"


def main() -> None:
    has_gpu = torch.cuda.is_available()
    print(f"{torch.cuda.get_device_name() if has_gpu else 'CPU'}, torch {torch.__version__}\n")
    print("| work | resizecli | torch | ratio |\n| --- | --: | --: | --: |")
    for row in gpu() if has_gpu else tensors():
        times = " | ".join(f"{seconds * 1000:.3g} ms" for seconds in (row.our_seconds, row.peer_seconds))
        print(f"| {row.work} | {times} | {row.ratio:.2f} |", flush=True)
    if has_gpu:
        print(f"\n{bandwidth()}")


if __name__ == "__main__":
    main()
