"""Frozen records. They are dataclasses, but share their methods.

The standard library writes and compiles six methods for each class, which took a tenth of a short run.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar, dataclass_transform

Result = TypeVar("Result")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(*, eq: bool = True) -> Callable[[type[Result]], type[Result]]:
    """Stand in for `dataclass(frozen=True, eq=eq)`, on a class with plain fields and no slots."""

    def complete(cls: Any) -> Any:
        assert not hasattr(cls, "__post_init__"), "neither this nor `replace` would call it"
        cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise one is made from its signature, slowly.
        listed = fields(dataclass(init=False, repr=False, eq=False)(cls))
        cls.__init__, cls.__repr__, cls.__setattr__, cls.__delattr__ = _initialiser(listed), _repr, _refuse, _refuse
        if eq:
            key = attrgetter("__class__", *(each.name for each in listed if each.compare))
            cls.__eq__ = lambda self, other: type(other) is type(self) and key(self) == key(other)
            cls.__hash__ = lambda self: hash(key(self))
        return cls

    return complete


def _initialiser(listed: tuple[Any, ...]) -> Callable[..., None]:
    names, known = [each.name for each in listed], {each.name for each in listed}
    defaults = {each.name: each.default for each in listed if each.default is not MISSING}
    factories = [(each.name, each.default_factory) for each in listed if each.default_factory is not MISSING]

    def initialise(self: Any, /, *placed: Any, **named: Any) -> None:
        values = vars(self)
        values.update(defaults)
        values.update(zip(names, placed, strict=False), **named)
        for name, make in factories:
            if name not in values:
                values[name] = make()
        if not len(placed) <= len(values) == len(names) or not known.issuperset(named):
            raise TypeError(f"{type(self).__name__} takes {', '.join(names)}")

    return initialise


def _repr(self: Any) -> str:
    return f"{type(self).__name__}({', '.join(f'{each.name}={getattr(self, each.name)!r}' for each in fields(self))})"


def _refuse(self: Any, name: str, *value: Any) -> None:
    raise FrozenInstanceError(f"cannot change the field {name}")


if TYPE_CHECKING:
    from dataclasses import replace as replace
else:

    def replace(original: Any, /, **changes: Any) -> Any:
        """Copy a record, ten times sooner than `dataclasses.replace`. Each file of a batch needs a dozen calls."""
        copy, names = object.__new__(type(original)), original.__dataclass_fields__
        values = vars(copy)
        values.update(vars(original), **changes)
        if len(values) > len(names):
            for name in values.keys() - names:  # These are cached properties, which may be untrue of the copy.
                if name in changes:
                    raise TypeError(f"{type(original).__name__} has no field {name}")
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
