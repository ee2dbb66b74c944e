"""Fitting a search into device memory: chunks of queries, and segments of training rows."""

from collections.abc import Iterator

import numpy as np
import torch

from nearkin.backends.cuda.candidates import Candidates, merge_candidates
from nearkin.backends.cuda.device import (
    get_current_device,
    get_free_bytes,
    lock_device,
    upload_rows,
)
from nearkin.backends.cuda.quantizer import BLOCK_COLUMNS, prepare_points
from nearkin.backends.cuda.segment import DeviceQueries, DeviceSegment, SegmentSearch
from nearkin.backends.results import UNLIMITED, SearchParameters
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import round_up
from nearkin.kernels.metric_spec import COSINE
from nearkin.parallel import Executor

_MAX_SEGMENT_ROWS = 1 << 26  # The scan's spans then fit in the second axis of a CUDA grid.
_MAX_WORKSPACE_BYTES = 1 << 32
_ROW_OVERHEAD_BYTES = 128  # Norms, positions, and the temporary arrays that sort the rows.
_QUERY_OVERHEAD_BYTES = 128
_MAX_MERGED_ENTRIES = 1 << 25  # That the host holds while segments remain to be searched.


class CudaIndex:
    """The rows of a workload, on the current device if they fit in half of its free memory.

    Otherwise they stay on the host, and each chunk of queries uploads them a segment at a time.
    """

    def __init__(self, workload: Workload, executor: Executor) -> None:
        self.device, self._workload = get_current_device(), workload
        self._is_cosine = workload.metric.final_step == COSINE
        self._resident: DeviceSegment | None = None
        with lock_device(self.device):
            if workload.row_count <= self._choose_segment_size():
                self._resident = self._build_segment(workload.row_ids, executor)

    def find_candidates(
        self, queries: np.ndarray, parameters: SearchParameters, executor: Executor
    ) -> Iterator[Candidates]:
        """Yield the candidates of every query once. Advance it only within `lock_device`."""
        query_bytes = queries.shape[1] * (8 + queries.itemsize) + _QUERY_OVERHEAD_BYTES
        chunk_size = max(self._choose_workspace_bytes() // query_bytes, 1)
        start = 0
        while start < len(queries):
            query_ids = np.arange(start, min(start + chunk_size, len(queries)))
            chunk = self._upload_queries(queries, query_ids, parameters, executor)
            if self._resident is not None:
                row_ids = self._workload.row_ids
                batches = self._search_segment(self._resident, row_ids, chunk, parameters, executor)
            elif (merged := self._search_all_segments(chunk, parameters, executor)) is not None:
                batches = iter([merged])
            else:
                chunk_size = max(len(query_ids) // 8, 1)
                continue
            for candidates in batches:
                yield candidates._replace(query_indices=query_ids[candidates.query_indices])
            start += len(query_ids)

    def _choose_workspace_bytes(self) -> int:
        """Return the budget of each of the three largest temporary arrays of a search."""
        return min(get_free_bytes(self.device) // 8, _MAX_WORKSPACE_BYTES)

    def _choose_segment_size(self) -> int:
        data = self._workload.train_data
        code_bytes = round_up(data.shape[1], BLOCK_COLUMNS) * 9 // 8  # With the sample's.
        row_bytes = data[0].nbytes + code_bytes + _ROW_OVERHEAD_BYTES
        return int(min(max(get_free_bytes(self.device) // 2 // row_bytes, 1), _MAX_SEGMENT_ROWS))

    def _build_segment(self, row_ids: np.ndarray, executor: Executor) -> DeviceSegment:
        rows = upload_rows(self._workload.train_data, row_ids, self.device, executor)
        points = prepare_points(rows, self._is_cosine)
        return DeviceSegment.from_points(points, self._is_cosine, self._choose_workspace_bytes())

    def _upload_queries(
        self,
        queries: np.ndarray,
        query_ids: np.ndarray,
        parameters: SearchParameters,
        executor: Executor,
    ) -> DeviceQueries:
        values = upload_rows(queries, query_ids, self.device, executor).double()
        # A finite limit rejects the infinite distances that stand for excluded rows.
        limits = np.minimum(parameters.get_radii(query_ids), np.finfo(np.float64).max)
        groups = None
        if parameters.row_groups is not None and parameters.query_groups is not None:
            groups = upload_rows(parameters.query_groups, query_ids, self.device, executor)
        points = prepare_points(values, self._is_cosine)
        return DeviceQueries(points, torch.from_numpy(limits).to(self.device), groups)

    def _search_segment(
        self,
        segment: DeviceSegment,
        row_ids: np.ndarray,
        queries: DeviceQueries,
        parameters: SearchParameters,
        executor: Executor,
    ) -> Iterator[Candidates]:
        """Yield the candidates among the training rows `row_ids`, which `segment` holds."""
        row_groups = None
        if parameters.row_groups is not None and queries.groups is not None:
            row_groups = upload_rows(parameters.row_groups, row_ids, self.device, executor)
        if parameters.row_mask is not None:
            row_mask = upload_rows(parameters.row_mask, row_ids, self.device, executor)
            segment = segment.mask_rows(row_mask)
        k = int(parameters.k) if parameters.k <= len(row_ids) else UNLIMITED
        search = SegmentSearch(
            segment, queries, k, parameters.include_ties, row_groups, self._choose_workspace_bytes()
        )
        for candidates in search.find_candidates():
            yield candidates._replace(row_indices=row_ids[candidates.row_indices])

    def _search_all_segments(
        self, queries: DeviceQueries, parameters: SearchParameters, executor: Executor
    ) -> Candidates | None:
        """Return the candidates from every segment, or None if several queries have too many."""
        parts: list[Candidates] = []
        entry_count, segment_size = 0, self._choose_segment_size()
        for start in range(0, self._workload.row_count, segment_size):
            row_ids = self._workload.row_ids[start : start + segment_size]
            segment = self._build_segment(row_ids, executor)
            for candidates in self._search_segment(segment, row_ids, queries, parameters, executor):
                parts.append(candidates)
                entry_count += len(candidates.distances)
                if entry_count > _MAX_MERGED_ENTRIES and len(queries.limits) > 1:
                    return None
            del segment  # Free its memory before the next upload.
            parts = [merge_candidates(parts, queries.limits.cpu().numpy())]
            entry_count = len(parts[0].distances)
        return parts[0]
