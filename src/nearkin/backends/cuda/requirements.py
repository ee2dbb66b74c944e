"""What `device="cuda"` requires of the metric, the data and the machine."""

from importlib.util import find_spec

lazy import torch
lazy import triton

from nearkin.errors import InputError, format_option
from nearkin.kernels import metric_spec
from nearkin.metrics.registry import Metric

DEVICES = ("cpu", "cuda")
MAX_FEATURE_COUNT = 1 << 16  # Sums of this many int8 products fit in int32.
_MIN_CAPABILITY = (8, 0)  # Triton has no int8 matrix product for older cards.


def supports_metric(metric: Metric) -> bool:
    """Return whether `metric` is the Euclidean or the cosine distance of its transformed rows."""
    final_steps = metric_spec.SQUARE_ROOT, metric_spec.COSINE
    return metric.term == metric_spec.SQUARE and metric.final_step in final_steps


def check_device(
    device: str, metric: Metric | None = None, is_sparse: bool = False, feature_count: int = 1
) -> None:
    """Raise `InputError` unless `device` is present and can search such rows by `metric`."""
    if not isinstance(device, str) or device not in DEVICES:
        raise InputError(f'{format_option("device")} must be "cpu" or "cuda", not {device!r}')
    if device == "cpu":
        return
    if problem := _describe_data_problem(metric, is_sparse, feature_count) or _probe_machine():
        option, alternative = format_option("device", "cuda"), format_option("device", "cpu")
        raise InputError(f"{option} {problem}, or use {alternative}.")


def _describe_data_problem(
    metric: Metric | None, is_sparse: bool, feature_count: int
) -> str | None:
    if metric is not None and not supports_metric(metric):
        return f"does not support the metric {metric.name!r}. Choose euclidean or cosine"
    if is_sparse:
        return "does not support sparse rows or text columns. Pass dense rows"
    if feature_count > MAX_FEATURE_COUNT:
        return (
            f"supports at most {MAX_FEATURE_COUNT:,} features, but the rows have "
            f"{feature_count:,}. Reduce their number"
        )
    return None


def _probe_machine() -> str | None:
    """Return what this machine lacks and how to provide it, or None."""
    if not (find_spec("torch") and find_spec("triton")):
        return 'needs PyTorch and Triton, on Linux. Run pip install "nearkin[gpu]"'
    if triton.knobs.runtime.interpret:
        return None
    if torch.version.cuda is None:
        return f"needs a CUDA build of PyTorch, which {torch.__version__} is not. Install one"
    if not torch.cuda.is_available():
        return "found no NVIDIA GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if (capability := torch.cuda.get_device_capability()) < _MIN_CAPABILITY:
        return (
            f"needs compute capability 8.0 or higher, but {torch.cuda.get_device_name()} has "
            f"{capability[0]}.{capability[1]}. Select another GPU with CUDA_VISIBLE_DEVICES"
        )
    return None
