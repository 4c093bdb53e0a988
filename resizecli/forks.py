"""Making a fork safe while another thread resizes.

A child has only the thread that forked. A lock that another thread held at that moment would stay held for ever.
"""

import _imp
import functools
import os
import sys
import time
from _thread import RLock, get_ident
from collections.abc import Callable
from importlib import import_module
from types import FrameType

_PATIENCE_SECONDS = 30  # an import that takes longer may be waiting for the thread that forks
_PAUSE_SECONDS = 0.002
_USERS_OF_CACHED_PROPERTY = (
    "tifffile.tifffile",
    "PIL.GifImagePlugin",
    "nibabel.nicom.dicomwrappers",
    "numpy._core.getlimits",
)

postponed = RLock()  # a fork waits while another thread holds this


def in_child(repair: Callable[[], object]) -> None:
    """Call `repair` in each forked child, before it goes on."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


def _wait_until_safe() -> None:
    """Take `postponed` and Python's lock on starting an import, once no other thread is importing for us.

    We load modules on first use. Python locks each while it loads, and gives a child no way to finish one.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        _imp.acquire_lock()
        others = (frame for thread, frame in sys._current_frames().items() if thread != get_ident())
        is_importing = time.monotonic() < deadline and any(map(_imports_for_us, others))
        if not is_importing and postponed.acquire(blocking=False):
            return
        _imp.release_lock()  # the thread that we wait for may need it
        time.sleep(_PAUSE_SECONDS)


def _carry_on() -> None:
    postponed.release()
    _imp.release_lock()


def _imports_for_us(frame: FrameType | None) -> bool:
    """Return whether a thread, given by its innermost frame, is in an import that our code started."""
    is_importing = False
    while frame:
        if is_importing and str(frame.f_globals.get("__name__")).partition(".")[0] == __package__:
            return True
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return False


def _unlock_cached_properties() -> None:
    """Renew the locks of libraries' cached properties. In Python 3.11, each has one for all of its instances."""
    for module in filter(None, map(sys.modules.get, _USERS_OF_CACHED_PROPERTY)):
        for kind in vars(module).values():
            for member in vars(kind).values() if isinstance(kind, type) else ():
                if isinstance(member, functools.cached_property):
                    vars(member)["lock"] = RLock()


# This and logging take locks before a fork, which the thread that we wait for may need. Such hooks run in the reverse
# order of their registration, so these two come before ours.
import_module("concurrent.futures.thread")
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_until_safe, after_in_parent=_carry_on, after_in_child=_carry_on)
if sys.version_info < (3, 12):
    in_child(_unlock_cached_properties)
