import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from nearkin.backends import projection_choice
from nearkin.kernels.loader import get_target
from nearkin.kernels.targets import list_host_targets

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=[target.name for target in list_host_targets()])
def each_target(request, monkeypatch):
    """Run the test with the kernels of each target that this CPU supports."""
    monkeypatch.setenv("NEARKIN_INSTRUCTIONS", request.param)
    get_target.cache_clear()
    yield
    get_target.cache_clear()


@pytest.fixture
def forced_projection(monkeypatch):
    """Make the quantized scan project any rows, however little that pays."""
    estimate_costs = projection_choice._estimate_filter_costs

    def prefer_widest(*arguments):
        return {max(estimate_costs(*arguments)): -np.inf}

    monkeypatch.setattr(projection_choice, "_MIN_COLUMNS", 1)
    monkeypatch.setattr(projection_choice, "_MIN_ROWS", 20)
    monkeypatch.setattr(projection_choice, "_MAX_FIT_SHARE", np.inf)
    monkeypatch.setattr(projection_choice, "_MIN_SAVING_RATIO", 0)
    monkeypatch.setattr(projection_choice, "_estimate_filter_costs", prefer_widest)
    monkeypatch.setattr(projection_choice, "estimate_scanned_fraction", lambda _: 1)
