"""The memory check follows the limits of control groups."""

import numpy as np
import pytest
from fake_cgroups import mount_cgroups

from nearkin import InputError, NearestNeighbors
from nearkin.memory import check_memory

LIMIT, V1_UNLIMITED = 200_000_000, 9223372036854771712
LIMITED = {
    "v2 container": ("0::/", {"memory.max": LIMIT}),
    "v2 ancestor": ("0::/job/step", {"job/memory.max": LIMIT, "job/step/memory.max": "max"}),
    "v1 container": ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": LIMIT}),
    "v1 nested": (
        "4:memory:/job\n1:cpu:/\n0::/",
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/job/memory.limit_in_bytes": LIMIT,
        },
    ),
}
UNLIMITED = {
    "v2": ("0::/", {"memory.max": "max"}),
    "v1": ("4:memory:/", {"memory/memory.limit_in_bytes": V1_UNLIMITED}),
    "sibling group": ("0::/job", {"other/memory.max": LIMIT}),
    "no cgroups": ("", {}),
}


@pytest.mark.parametrize("layout", LIMITED)
def test_result_larger_than_cgroup_limit_raises(layout, monkeypatch, tmp_path):
    mount_cgroups(monkeypatch, tmp_path, *LIMITED[layout])
    model = NearestNeighbors().fit(np.zeros((1000, 1)))
    with pytest.raises(InputError, match=r"0\.3 GB or more, and the memory limit is 0\.2 GB"):
        model.kneighbors(np.zeros((20_000, 1)), 1000)


@pytest.mark.parametrize("layout", UNLIMITED)
def test_physical_memory_is_the_limit_without_cgroup_limit(layout, monkeypatch, tmp_path):
    mount_cgroups(monkeypatch, tmp_path, *UNLIMITED[layout])
    check_memory(300_000_000, "the result")
    with pytest.raises(MemoryError, match="the result would take"):
        check_memory(1 << 60, "the result")
