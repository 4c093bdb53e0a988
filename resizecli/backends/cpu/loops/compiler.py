"""From a kernel's Python source to object code that needs nothing of Numba's."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SELF_CONTAINED = {"error_model": "numpy", "_nrt": False}


def inline(function: Function) -> Function:
    """Make a function callable from kernels."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**_SELF_CONTAINED, **options)(function))


def compile_kernel(symbol: str, maker: str, variant: tuple[str | int, ...], machine: Any) -> bytes:
    module_name, maker_name = maker.split(".")
    kernel = getattr(import_module(f"{__package__}.{module_name}"), maker_name)(*variant)
    signature = numba.void(*[numba.int64] * kernel.__code__.co_argcount)
    compiled = numba.cfunc(signature, forceinline=True, **_SELF_CONTAINED)(kernel)

    module = llvm.parse_assembly(compiled.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    pruner = llvm.create_new_module_pass_manager()
    pruner.add_global_dead_code_eliminate_pass()
    pruner.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))

    needed = [value.name for value in module.functions if value.is_declaration]
    if not all(name.startswith("llvm.") for name in needed):  # loading it would abort the process
        raise ImportError(f"the kernel {symbol} is not self-contained: it calls {needed}")
    return bytes(machine.emit_object(module))
