"""Two helpers for frozen records, in place of the standard library's."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

Result = TypeVar("Result")

if TYPE_CHECKING:
    from dataclasses import replace as replace
else:

    def replace(record: Any, /, **changes: Any) -> Any:
        """Like the one in dataclasses, which takes ten times as long. Each file of a batch needs a dozen calls."""
        copy, names = object.__new__(type(record)), record.__dataclass_fields__
        values = vars(copy)
        values.update(vars(record), **changes)
        if len(values) > len(names):
            for name in values.keys() - names:  # These are cached properties, which may be untrue of the copy.
                if name in changes:
                    raise TypeError(f"{type(record).__name__} has no field {name}")
                del values[name]
        return copy


class cached_property(Generic[Result]):
    """Like the one in functools, but with no lock, as in Python 3.12.

    In 3.11, all instances share one lock. A child that is forked while another thread holds it waits for ever.
    """

    def __init__(self, function: Callable[[Any], Result]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Result = vars(instance).setdefault(self._function.__name__, self._function(instance))
        return value
