"""The errors that users see."""

from resizecli.wording import for_python


class ResizeError(ValueError):
    """A bad argument or file. The message is one line: the cause, then what to try."""

    def __str__(self) -> str:
        return for_python(self.args)  # the arguments are the message's parts; see `wording`


class UsageError(ResizeError):
    """A command that is wrong whatever its files hold."""


def missing_extra(purpose: str, extra: str) -> ResizeError:
    return ResizeError(
        f"{purpose} needs the '{extra}' extra; in resizecli's source folder run: pip install '.[{extra}]'"
    )


def one_line(error: BaseException) -> str:
    """Cut another program's message down to fit in one of ours."""
    return " ".join(str(error).split())[:200] or type(error).__name__
