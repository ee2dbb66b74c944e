"""The errors that every layer raises for input, or a device, that it cannot use."""

from collections.abc import Iterator
from contextlib import contextmanager

_is_command_line = False


class InputError(ValueError):
    """An error in the user's data or options. The message says what, where, and what to do."""


class DeviceError(RuntimeError):
    """The GPU failed during a search: it ran out of memory, or disagreed with the CPU."""


@contextmanager
def use_command_line_syntax() -> Iterator[None]:
    """Make `format_option` write command-line options within the block, on every thread."""
    global _is_command_line
    previous, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = previous


def format_option(name: str, value: object = None) -> str:
    """Return a parameter, with its value if given, as the user would type it.

    >>> format_option("n_jobs"), format_option("task", "regress")
    ('n_jobs', 'task="regress"')
    >>> with use_command_line_syntax():
    ...     format_option("n_jobs"), format_option("time", "due date")
    ('--n-jobs', '--time "due date"')
    """
    text = f'"{value}"' if isinstance(value, str) else "" if value is None else str(value)
    if not _is_command_line:
        return f"{name}={text}" if text else name
    flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
    return f"{flag} {value if str(value).replace('-', '').isalnum() else text}" if text else flag
