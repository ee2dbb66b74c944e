"""The command line. Each command is a function in its own module, listed in `COMMANDS`.

Commands import the library lazily, so that `--help` and shell completion load no numeric library.
Only `main` changes the state of the process: signal handlers, environment, file descriptors and
the garbage collector.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, NoReturn
lazy from importlib.metadata import version

import typer

from nearkin.cli import evaluate, explain, predict, recommend, train, unsupervised
from nearkin.cli.options import expand_option_groups
from nearkin.cli.terminal import print_stderr
from nearkin.errors import DeviceError, InputError, use_command_line_syntax

COMMANDS = (
    predict.predict,
    train.train,
    evaluate.evaluate,
    explain.explain,
    recommend.recommend,
    unsupervised.neighbors,
    unsupervised.impute,
    unsupervised.outliers,
)
# Allocations between collections. Imports create about this many objects, and little garbage.
_GC_THRESHOLD = 200_000


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    gc.set_threshold(_GC_THRESHOLD)
    # SystemExit unwinds the stack, which deletes a partially written output file.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    if status := run_command(sys.argv[1:], on_n_jobs=_limit_library_threads):
        # After a closed pipe or a full disk, flushing standard output at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if "triton" not in sys.modules:  # It would report its frozen objects as leaks.
        gc.freeze()  # Otherwise the interpreter traverses every object at exit.
    sys.exit(status)


def run_command(arguments: Sequence[str], on_n_jobs: Callable[[int], None] | None = None) -> int:
    """Run a command line in this process, and return its exit status.

    An input or I/O error is reported in one line on standard error. `on_n_jobs` is called with
    the value of --n-jobs before the command imports the library.
    """
    try:
        command = typer.main.get_command(_create_application(on_n_jobs))
        with use_command_line_syntax():
            status = command.main(list(arguments) or ["--help"], "nearkin", standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        return _report_error(f"{error.format_message()} (see --help)", 2)
    except (InputError, DeviceError) as error:
        return _report_error(str(error))
    except MemoryError:
        return _report_error("out of memory: use fewer rows or columns")
    except BrokenPipeError:
        return 1
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        return _report_error(f"{prefix}{error.strerror or error}")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except SystemExit as error:
        if error.code:  # Typer's shell completion ends with sys.exit(0).
            raise
        return 0
    return status or 0


def _limit_library_threads(n_jobs: int) -> None:
    """Apply --n-jobs to Polars and BLAS, which size their thread pools when they are imported."""
    if n_jobs > 0:
        for name in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ.setdefault(name, str(n_jobs))


def _report_error(message: str, status: int = 1) -> int:
    """Print `message` unless standard error is unwritable, and return `status`."""
    with suppress(OSError):
        print_stderr(f"nearkin: {message}")
    return status


def _create_application(on_n_jobs: Callable[[int], None] | None) -> typer.Typer:
    application = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]})
    application.callback()(_declare_global_options)
    for command in COMMANDS:
        application.command()(expand_option_groups(command, on_n_jobs))
    return application


def _print_version(context: typer.Context, is_requested: bool) -> None:
    if is_requested and not context.resilient_parsing:  # Shell completion also parses options.
        print("nearkin", version("nearkin"))
        raise typer.Exit


def _declare_global_options(
    print_version: Annotated[
        bool,
        typer.Option("--version", metavar="", callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    """Predict a column of a table from the most similar rows, by exact k-nearest neighbors.

    For example: nearkin predict loans.csv applicants.csv --target repaid
    """
