"""The values that options take, as a refusal lists them, so that a new one is tested at once."""

import pytest

import resizecli


def _choices(option):
    with pytest.raises(resizecli.ResizeError, match="use one of") as refusal:
        resizecli.imresize([[0.0]], 1, **{option: "unknown"})
    return tuple(str(refusal.value).partition("use one of ")[2].split(", "))


KERNELS, PADDINGS, MATCHES = map(_choices, ("kernel", "padding", "match"))
KERNELS = tuple(name for name in KERNELS if name != "sum")  # It takes no other setting, and has tests of its own.
