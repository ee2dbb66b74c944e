"""Applying a projection to training rows and to queries; see `kernels.scan.projection`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena, allocate_aligned, round_up
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.matmul import BLOCK_ROWS
from nearkin.kernels.metric_spec import (
    IDENTITY,
    SQUARE,
    ZERO_QUERY_COLUMN,
    ZERO_ROW_COLUMN,
    MetricSpec,
)
from nearkin.kernels.scan.projection import (
    Projection,
    ProjectionOutput,
    ProjectionScratch,
    project_rows,
)
from nearkin.kernels.scan.refinement import (
    CODE_LANES,
    NO_REFINEMENT,
    OFFSET_STATISTIC_COUNT,
    QueryCodes,
    RowCodes,
)
from nearkin.parallel import Executor

_MIN_TASK_VALUES = 1 << 16


class Projector(NamedTuple):
    """A projection of the points of the metric `spec`."""

    projection: Projection
    spec: MetricSpec

    @property
    def projected_spec(self) -> MetricSpec:
        """The metric on the projections."""
        return MetricSpec.create(self.spec.term, IDENTITY, self.spec.p, self.projection.width)

    @property
    def code_width(self) -> int:
        return round_up(self.spec.padded_width, CODE_LANES)

    def project_train_rows(
        self, workload: Workload, executor: Executor
    ) -> tuple[np.ndarray, RowCodes]:
        """Return the projections and the codes of the workload's rows, by row index."""
        matrix, row_indices = DenseMatrix.from_array(workload.train_data), workload.row_ids
        row_count, term = len(workload.train_data), self.spec.term
        output = ProjectionOutput(
            allocate_aligned((row_count, self.projection.width), np.float32, np.empty),
            allocate_aligned((row_count, self.code_width), np.int8),
            NO_REFINEMENT.queries.codes,
            allocate_aligned((row_count, OFFSET_STATISTIC_COUNT), np.float32),
        )

        def project_part(part: slice) -> None:
            rows, scratch = row_indices[part], self._allocate_scratch(BLOCK_ROWS, ScratchArena())
            inputs = matrix, rows, self.spec, ZERO_ROW_COLUMN, self.projection
            project_rows(term, *inputs, rows, output, scratch)

        executor.run_chunks(project_part, len(row_indices), _MIN_TASK_VALUES // self.code_width)
        rdist_unit = self.projection.inverse_scale ** (-2 if term == SQUARE else -1)
        codes = RowCodes(output.row_codes, output.statistics, rdist_unit, self.projection.margin)
        return output.projections, codes

    def bind_queries(
        self, queries: DenseMatrix, query_indices: np.ndarray, arena: ScratchArena
    ) -> tuple[Callable[[], None], np.ndarray, QueryCodes]:
        """Return the call that projects a batch, and the projections and codes that it writes."""
        count = len(query_indices)
        output = ProjectionOutput(
            arena.empty((count, self.projection.width), np.float32),
            NO_REFINEMENT.rows.codes,
            arena.empty((count, self.code_width), np.int16),
            arena.empty((count, OFFSET_STATISTIC_COUNT), np.float32),
        )
        scratch = self._allocate_scratch(round_up(count, BLOCK_ROWS), arena)
        inputs = queries, query_indices, self.spec, ZERO_QUERY_COLUMN, self.projection
        project = bind_arguments(
            project_rows, self.spec.term, *inputs, np.arange(count), output, scratch
        )
        codes = QueryCodes(scratch.offsets, output.query_codes, output.statistics)
        return project, output.projections, codes

    def _allocate_scratch(self, offset_count: int, arena: ScratchArena) -> ProjectionScratch:
        return ProjectionScratch(
            arena.zeros((1, self.spec.padded_width)),
            arena.zeros((offset_count, self.code_width), np.float32),
            arena.zeros((BLOCK_ROWS, self.projection.width), np.float32),
            np.zeros(BLOCK_ROWS),
        )
