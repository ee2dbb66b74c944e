"""The device of every index that names none: `--device` on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.metrics.registry import Metric
lazy from nearkin.backends.cuda.requirements import check_device

_default_device = "cpu"
_cpu_metrics: tuple[str, ...] = ()


def get_default_device(metric: Metric) -> str:
    """Return the device of an index that searches by `metric` and names no device."""
    return "cpu" if metric.name in _cpu_metrics else _default_device


@contextmanager
def use_default_device(device: str, cpu_metrics: tuple[str, ...] = ()) -> Iterator[None]:
    """Make `device` the default within the block, on every thread. Raise if it is missing.

    The default stays "cpu" for the metrics named in `cpu_metrics`.
    """
    global _default_device, _cpu_metrics
    check_device(device)
    previous = _default_device, _cpu_metrics
    _default_device, _cpu_metrics = device, cpu_metrics
    try:
        yield
    finally:
        _default_device, _cpu_metrics = previous
