"""Raw addresses as typed pointers, records and functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, from_dtype, types

# A function under this decorator gets its arguments' Numba types, and returns a signature and an IR generator.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic(prefer_literal=True)


@intrinsic
def pointer(_: Any, address: Any, kind: Any) -> Any:
    result = types.CPointer(kind.dtype)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, kind), generate


def record_reader(record: Any) -> Callable[[int, int], Any]:
    """A function that gives the `index`th record at an address, for a NumPy type or a NamedTuple of integers."""
    result = from_dtype(record if isinstance(record, np.dtype) else np.dtype([(name, "i8") for name in record._fields]))

    @intrinsic
    def read(_: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            start = builder.add(values[0], builder.mul(values[1], values[1].type(result.size)))
            return builder.inttoptr(start, context.get_value_type(result))

        return result(types.int64, types.int64), generate

    return read


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Run the kernel at `address` on a tuple of integers."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(arguments))
        unpacked = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.void(types.int64, arguments), generate


@intrinsic
def take_number(_: Any, address: Any) -> Any:
    """Return the int64 at `address` and add 1 to it, so that no two threads get the same number."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        counter = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")

    return types.int64(types.int64), generate
