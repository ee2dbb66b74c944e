"""These tests need the extra `gpu`. Without a GPU they run in Triton's interpreter."""

import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined.
    torch.set_num_threads(1)

from nearkin.backends.cuda import index, quantizer
from nearkin.backends.cuda.backend import CudaBackend
from nearkin.vectors.segment import SegmentSnapshot


@pytest.fixture
def choose_size():
    """Return a function that selects a size for the interpreter or for a GPU."""
    return lambda interpreted, compiled: (
        interpreted if "TRITON_INTERPRET" in os.environ else compiled
    )


@pytest.fixture(autouse=True)
def small_clusters(monkeypatch, choose_size):
    """Let small inputs have several centers."""
    monkeypatch.setattr(quantizer, "_MIN_CLUSTER_ROWS", choose_size(150, 500))


@pytest.fixture
def limit_memory(monkeypatch):
    """Return a function that sets the number of bytes that the device reports as free."""
    return lambda byte_count: monkeypatch.setattr(index, "get_free_bytes", lambda _: byte_count)


@pytest.fixture
def gpu_searches(monkeypatch):
    """A list with one item for each search on the GPU."""
    calls, search = [], CudaBackend.search

    def record_search(*arguments):
        calls.append(len(arguments[1]))
        search(*arguments)

    monkeypatch.setattr(CudaBackend, "search", record_search)
    # A VectorIndex measures so few vectors on the CPU, whatever its device.
    monkeypatch.setattr(SegmentSnapshot, "_is_direct_search_cheapest", lambda *_: False)
    return calls
