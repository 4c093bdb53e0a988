"""Making a command's flags and its grouped help from a table of options."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from resizecli.messages import UsageError
from resizecli.run.options import Option, instead_of


def with_options(
    groups: Mapping[str, Sequence[Option]], repeatable: Sequence[Option] = ()
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Give a command a flag for each option. It gets their values as further keywords, None if not given.

    An option that is `repeatable` or that adds up gives the list of its values.
    """

    def add(command: Any) -> Any:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        command.__signature__ = signature.replace(parameters=[*own, *_parameters(groups, repeatable)])
        command.__annotations__ = {name: each.annotation for name, each in command.__signature__.parameters.items()}
        return command

    return add


def _parameters(groups: Mapping[str, Sequence[Option]], repeatable: Sequence[Option]) -> Iterator[inspect.Parameter]:
    for heading, options in groups.items():
        for option in options:
            flag = option.name.replace("_", "-")
            spellings = {"on": f"--{flag}", "off": f"--no-{flag}", "either": f"--{flag}/--no-{flag}"}
            declared = typer.Option(
                *filter(None, [option.short, spellings[option.switch], option.alias and f"--{option.alias}"]),
                help=option.help,
                metavar=option.metavar or None,
                autocompletion=option.choices,
                callback=_negated if option.switch == "off" else None,
                rich_help_panel=heading,
            )
            kind: Any = bool if option.parse is None else list[str] if option.adds_up or option in repeatable else str
            yield inspect.Parameter(
                option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, declared]
            )


def _negated(given: bool | None) -> bool | None:
    return False if given else None


def summary_of(command: Callable[..., object]) -> str:
    """Return the first paragraph of a command's help, which a list of commands would otherwise cut short."""
    return inspect.cleandoc(command.__doc__ or "").partition("\n\n")[0]


class Command(TyperCommand):
    """A command that lists its options under their headings, and lets no value of an option overrule another."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            given = self._every_value(ctx, args)
        except typer.TyperException as error:
            guess = getattr(error, "option_name", "")
            if self.name == "resize" and (advice := instead_of(guess)):
                raise UsageError(f"there is no option {guess}", *advice) from error
            raise
        rest = super().parse_args(ctx, args)
        for flag in () if ctx.resilient_parsing else self.params:
            if isinstance(flag, TyperOption) and not flag.multiple:
                values = list(dict.fromkeys(given.get(flag.name or "", ())))
                if len(values) > 1 and flag.secondary_opts:
                    raise UsageError(f"{flag.opts[0]} and {flag.secondary_opts[0]} cannot be used together")
                if len(values) > 1:
                    raise UsageError(f"{flag.opts[0]} is given as both {values[0]} and {values[1]}; give only one")
        return rest

    def _every_value(self, ctx: Any, args: list[str]) -> dict[str, Any]:
        """Parse the arguments as if every option could be repeated, since the parser otherwise keeps only the last."""
        repeatable = copy.copy(self)
        repeatable.params = list(map(copy.copy, self.params))
        for flag in repeatable.params:
            flag.multiple = True
        return repeatable.make_parser(ctx).parse_args(list(args))[0]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                heading = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)
