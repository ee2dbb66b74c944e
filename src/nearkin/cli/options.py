"""The arguments and options that commands share, each declared once.

A command takes a group of options through one parameter, such as `training: TrainingOptions`,
and receives a dictionary of those that the user specified.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, wraps
from typing import Annotated, Any, TypedDict, is_typeddict

import typer

lazy from nearkin.search.default_device import use_default_device

SourceArgument = Annotated[
    str,
    typer.Argument(metavar="SOURCE", help="A model file, or a labeled table to train on."),
]
JsonOption = Annotated[bool, typer.Option("--json", metavar="", help="Print the result as JSON.")]
OutputOption = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="OUT", help="A .csv, .tsv, .xlsx or .parquet file."),
]

# The options whose values are comma-separated column names.
COLUMN_LIST_OPTIONS = ("ignore", "use", "categorical", "text", "show")
# The values that shell completion suggests. The library validates them; importing its lists
# would make --help load NumPy.
COMPLETIONS: dict[str, Sequence[str]] = {
    "--metric": ("euclidean", "manhattan", "cosine", "chebyshev", "hamming", "haversine"),
    "--weights": ("uniform", "distance", "distance_squared", "gaussian"),
    "--scale": ("standard", "minmax", "robust", "none"),
    "--task": ("classification", "regression"),
    "--device": ("cpu", "cuda"),
    "--dates": ("day-first", "month-first", "year-first"),
    "--durations": ("h:mm", "m:ss"),
}


def create_option(panel: str, flag: str, metavar: str, description: str) -> object:
    """Return a Typer option that is listed in the help panel titled `panel`."""
    return typer.Option(
        flag,
        metavar=metavar,
        help=description,
        rich_help_panel=panel,
        autocompletion=(lambda: list(COMPLETIONS[flag])) if flag in COMPLETIONS else None,
    )


_model_option = partial(create_option, "Model (selected automatically by default)")
_column_option = partial(create_option, "Columns (comma-separated names)")
_decision_option = partial(create_option, "Classification")
_validation_option = partial(create_option, "Cross-validation, in tuning and evaluation")
_resource_option = partial(create_option, "Resources")
_input_option = partial(create_option, "Input format (detected by default)")


class DistanceOptions(TypedDict, total=False):
    """How rows are compared."""

    metric: Annotated[
        str | None, _model_option("--metric", "NAME", "euclidean, manhattan, cosine, ...")
    ]
    scale: Annotated[
        str | None, _model_option("--scale", "NAME", "standard, minmax, robust or none.")
    ]


class FeatureOptions(TypedDict, total=False):
    """Which columns are compared, and as what."""

    ignore: Annotated[
        list[str] | None, _column_option("--ignore", "COLUMNS", "Exclude these from the features.")
    ]
    use: Annotated[
        list[str] | None, _column_option("--use", "COLUMNS", "Use only these as features.")
    ]
    categorical: Annotated[
        list[str] | None, _column_option("--categorical", "COLUMNS", "Encode these as categories.")
    ]
    text: Annotated[
        list[str] | None, _column_option("--text", "COLUMNS", "Encode these as text, by TF-IDF.")
    ]


class ThreadOptions(TypedDict, total=False):
    """The limit on threads."""

    n_jobs: Annotated[
        int | None, _resource_option("--n-jobs", "N", "The number of threads. Default: all cores.")
    ]


class ResourceOptions(ThreadOptions, total=False):
    """The limit on threads, and the device that searches."""

    device: Annotated[
        str | None, _resource_option("--device", "NAME", "cpu, or cuda to search on an NVIDIA GPU.")
    ]


class TrainingOptions(DistanceOptions, FeatureOptions, ResourceOptions, total=False):
    """The keywords of `nearkin.train`."""

    target: Annotated[
        str | None, _model_option("--target", "COLUMN", "The column to predict. Default: the last.")
    ]
    k: Annotated[int | None, _model_option("-k", "N", "The number of neighbors.")]
    weights: Annotated[
        str | None,
        _model_option("--weights", "NAME", "uniform, distance, distance_squared or gaussian."),
    ]
    task: Annotated[str | None, _model_option("--task", "NAME", "classification or regression.")]
    show: Annotated[
        list[str] | None,
        _column_option("--show", "COLUMNS", "Store these to display in explanations."),
    ]
    balance: Annotated[
        bool | None, _decision_option("--balance", "", "Give all classes the same total weight.")
    ]
    positive: Annotated[str | None, _decision_option("--positive", "LABEL", "The positive class.")]
    threshold: Annotated[
        float | None,
        _decision_option("--threshold", "P", "Predict --positive at probability P or above."),
    ]
    group: Annotated[
        str | None,
        _validation_option("--group", "COLUMN", "Hold out whole groups, such as patients."),
    ]
    time: Annotated[
        str | None, _validation_option("--time", "COLUMN", "Train on earlier rows, test on later.")
    ]


class ReadingOptions(TypedDict, total=False):
    """The keywords of `open_table`. A second sheet or encoding applies to the second file."""

    sheet: Annotated[
        list[str] | None,
        _input_option("--sheet", "NAME", "The sheet. Repeat it for the second file."),
    ]
    encoding: Annotated[
        list[str] | None,
        _input_option("--encoding", "NAME", "Such as cp1252. Repeat it for the second file."),
    ]
    missing: Annotated[
        list[str] | None, _input_option("--missing", "VALUE", "A missing-value code. Repeatable.")
    ]
    decimal: Annotated[
        str | None, _input_option("--decimal", "MARK", 'The decimal mark: "." or ",".')
    ]
    dates: Annotated[
        str | None, _input_option("--dates", "ORDER", "day-first, month-first or year-first.")
    ]
    durations: Annotated[
        str | None, _input_option("--durations", "FORMAT", "The format of 59:30: h:mm or m:ss.")
    ]


def expand_option_groups(
    command: Callable[..., None], on_n_jobs: Callable[[int], None] | None
) -> Callable[..., None]:
    """Wrap `command` in a function with one parameter for each option, as Typer requires.

    If --n-jobs is specified, `on_n_jobs` is called with its value before `command` runs. --device
    applies to every search of the command, which does not receive it.
    """
    groups, parameters = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_typeddict(parameter.annotation):
            groups[name] = parameter.annotation.__annotations__
            parameters += [
                parameter.replace(name=option, annotation=annotation, default=None)
                for option, annotation in groups[name].items()
            ]
        else:
            parameters.append(parameter)

    @wraps(command)
    def call_with_groups(**arguments: Any) -> None:
        if on_n_jobs is not None and arguments.get("n_jobs") is not None:
            on_n_jobs(arguments["n_jobs"])
        device = arguments.get("device")
        # Tuning tries Manhattan distance on every device, so that the model is the same on each.
        cpu_metrics = () if arguments.get("metric") else ("manhattan",)
        for name, options in groups.items():
            values = {option: arguments.pop(option) for option in options}
            values.pop("device", None)
            arguments[name] = {
                option: value for option, value in values.items() if value not in (None, [])
            }
        with nullcontext() if device is None else use_default_device(device, cpu_metrics):
            command(**arguments)

    call_with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {each.name: each.annotation for each in parameters}
    return call_with_groups
