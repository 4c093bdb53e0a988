"""Kernels as machine code: compiled once, kept on disk, and loaded without importing Numba.

The cache is keyed by the kernels' source, the libraries' versions and the CPU, and is checked before it is loaded. A
missing, damaged or unwritable one only costs a compile. NUMBA_CPU_NAME=generic compiles for the baseline instructions.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec, source_hash
from pathlib import Path
from typing import Any

from resizecli import forks

before_compiling: list[Callable[[], object]] = []

_addresses: dict[str, int] = {}
_DIGEST_BYTES = 8


@cache
def address(maker: str, *variant: str | int) -> int:
    """Return the entry point of the kernel that `maker`, such as "weigh.exact", makes for `variant`."""
    symbol = "_".join((*maker.split("."), *map(str, variant)))
    if symbol not in _addresses:
        with forks.postponed:  # This lock also lets only one thread compile.
            if symbol not in _addresses:
                _addresses[symbol] = _link(symbol, _object_code(symbol, maker, variant))
    return _addresses[symbol]


@cache
def function(argument_count: int, maker: str, *variant: str | int) -> Callable[..., None]:
    """Return the same kernel as a Python function, which releases the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * argument_count)(address(maker, *variant))


def is_in_use() -> bool:
    """Tell whether this process has loaded any kernel."""
    return bool(_addresses)


def prepare() -> None:
    """Do what the first kernel needs, which takes as long as decoding a photo. It will report any failure itself."""
    with suppress(Exception), forks.postponed:
        _fingerprint()
        _engine()


def _llvm() -> Any:
    try:
        import llvmlite.binding
    except OSError as error:  # There may be no address space left for its shared library.
        raise ImportError(str(error)) from error
    return llvmlite.binding


@cache
def cpu() -> tuple[str, str]:
    """Return the name and features to compile for, under the same two variables as Numba."""
    with forks.postponed:  # llvmlite holds a lock during each call, which a forked child would never get.
        llvm = _llvm()
        name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
        features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name, os.environ.get("NUMBA_CPU_FEATURES", features)


@cache
def pairs_bytes() -> bool:
    """Tell whether the CPU has x86's multiply-add of byte pairs."""
    return not {"+ssse3", "+avx2"}.isdisjoint(cpu()[1].split(","))


def _target_machine() -> Any:
    llvm = _llvm()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    llvm = _llvm()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())


def _link(symbol: str, code: bytes) -> int:
    llvm = _llvm()
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return int(_engine().get_function_address(symbol))


def _object_code(symbol: str, maker: str, variant: tuple[str | int, ...]) -> bytes:
    path = Path(_cache_folder(), _fingerprint(), f"{symbol}.o")
    if code := _stored_code(path, symbol):
        return code
    for listener in before_compiling:
        listener()
    with _turn_to_compile(path):
        if code := _stored_code(path, symbol):
            return code
        from resizecli.backends.cpu.loops.compiler import compile_kernel

        code = compile_kernel(symbol, maker, variant, _target_machine())
        partial = path.with_suffix(f".{os.urandom(8).hex()}")
        with suppress(OSError):  # Without a cache, the next run just compiles again.
            try:
                partial.write_bytes(_digest(symbol, code) + code)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    return code


def _stored_code(path: Path, symbol: str) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(symbol, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


@contextmanager
def _turn_to_compile(path: Path) -> Iterator[None]:
    """Wait for other processes, so that the workers of a batch do not each load the compiler for the same kernel."""
    with ExitStack() as turn:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if sys.platform != "win32":
                import fcntl

                lock = os.open(path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o666)
                turn.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _digest(symbol: str, code: bytes) -> bytes:
    return source_hash(f"{_fingerprint()} {symbol}".encode() + code)


def _cache_folder() -> str:
    home_cache = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or home_cache
    return os.environ.get("RESIZECLI_CACHE") or os.path.join(user_cache, "resizecli")


@cache
def _fingerprint() -> str:
    """Return a name that changes with anything that the object code depends on."""
    llvm = _llvm()
    here = Path(__file__).parent
    sources = [
        here / "native.py",
        here / "records.py",
        here.parent / "stages.py",
        here.parent / "matlab_cubic.py",
        here.parent / "polynomials.py",
        *sorted((here / "loops").glob("*.py")),
    ]
    numba = find_spec("numba")
    if numba and numba.origin:
        sources.append(Path(numba.origin).with_name("_version.py"))
    machine = (sys.modules["llvmlite"].__version__, llvm.get_process_triple(), *cpu())
    return source_hash(b"".join(map(Path.read_bytes, sources)) + repr(machine).encode()).hex()
