"""The errors that users see."""


class ResizeError(ValueError):
    """A bad argument or file. The message is one line: the cause, then what to try."""


class UsageError(ResizeError):
    """A command that is wrong whatever its files hold."""


def missing_extra(purpose: str, extra: str) -> ResizeError:
    return ResizeError(
        f"{purpose} needs the '{extra}' extra; in resizecli's source folder run: pip install '.[{extra}]'"
    )
