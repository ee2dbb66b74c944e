"""Quantizing rows and queries to int8 offsets from a few centers."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton import cdiv

from nearkin.backends.cuda import scan_kernels
from nearkin.backends.cuda.rerank import compute_distances
from nearkin.kernels.arrays import round_up

TILE_ROWS: int = scan_kernels.TILE_ROWS.value
BLOCK_QUERIES: int = scan_kernels.BLOCK_QUERIES.value
BLOCK_COLUMNS: int = scan_kernels.BLOCK_COLUMNS.value
_BLOCK_POINTS: int = scan_kernels.BLOCK_POINTS.value
_SPAN_TILES = 16  # For each program of the scan.
_CENTER_SAMPLE_SIZE = 1024
_MIN_CLUSTER_ROWS = 2048  # On average. Every query is quantized once for each center.
_UNIT_EXPONENT = -20  # Of the length unit, relative to a typical row's largest offset.
_MIN_UNIT_EXPONENT = -520


class Points(NamedTuple):
    """`values * factors[:, None]` is what is quantized: unit vectors, for cosine."""

    values: Tensor
    factors: Tensor


class Codes(NamedTuple):
    """Int8 codes with each one's scale, squared norm, and bound on the quantization error."""

    codes: Tensor
    scales: Tensor
    norms: Tensor
    errors: Tensor


class Tiles(NamedTuple):
    """Quantized rows, sorted by (cluster, scale). Each cluster is padded to whole tiles."""

    codes: Tensor
    norms: Tensor  # Infinite for padding and for masked rows, which then never pass the filter.
    scales: Tensor  # One for each tile.
    errors: Tensor  # The largest in each tile.
    spans: Tensor  # (cluster, first tile, end tile) for each program of the scan.
    rows: Tensor  # The row at each position; -1 for padding.


def prepare_points(values: Tensor, is_cosine: bool) -> Points:
    """Return `values` with the factors that normalize them for cosine. A zero row stays zero."""
    if not is_cosine:
        return Points(values, values.new_ones(len(values), dtype=torch.float64))
    origin = values.new_zeros((1, values.shape[1]), dtype=torch.float64)
    indices = torch.arange(len(values), dtype=torch.int32, device=values.device)
    norms = compute_distances(origin, values, torch.zeros_like(indices), indices, False)
    return Points(values, torch.where(norms > 0, 1 / norms, 0))


class Quantizer:
    """Centers and a power-of-two length unit, chosen from a sample of `points`.

    The centers are the sample's median and the means of its compact clusters. The choice affects
    only speed: the scan's bound holds for any centers and unit.
    """

    def __init__(self, points: Points) -> None:
        (row_count, self.width), self.device = points.values.shape, points.values.device
        self.code_width = round_up(self.width, BLOCK_COLUMNS)
        sample_size = min(row_count, _CENTER_SAMPLE_SIZE)
        sample_ids = np.random.default_rng(0).choice(row_count, sample_size, replace=False)
        indices = torch.from_numpy(sample_ids).to(self.device)
        sample = points.values[indices] * points.factors[indices, None]
        # `Tensor.median` raises under `torch.use_deterministic_algorithms`.
        median = sample.sort(dim=0).values[sample_size // 2, None]
        sample -= median
        squares = sample.square().sum(dim=1)
        # Row j is linked to row i if their distance is under 1/sqrt(2) of i's from the median. A
        # row that has no earlier row linked to it starts a cluster.
        links = (squares[:, None] / 2 + squares < 2 * sample @ sample.T).double()
        sizes = links.sum(dim=1) * (links.tril(-1).sum(dim=1) == 0)
        sizes, first_rows = sizes.topk(min(row_count // _MIN_CLUSTER_ROWS, sample_size))
        means = (links[first_rows] @ sample / sizes[:, None])[sizes >= 2]
        self.centers = torch.cat([median, median + means])
        max_abs = sample.abs().amax(dim=1).cpu().numpy()
        exponent = math.frexp(np.median(max_abs[max_abs > 0]))[1] if max_abs.any() else 0
        self.unit = 2.0 ** max(exponent + _UNIT_EXPONENT, _MIN_UNIT_EXPONENT)
        # In a tensor, because Triton passes a Python float as float32.
        self._inverse_unit = self.centers.new_full((1,), 1 / self.unit)

    def assign_clusters(self, points: Points, workspace_bytes: int) -> Tensor:
        """Return the index of each point's nearest center."""
        values, factors = points
        if len(self.centers) == 1:
            return values.new_zeros(len(values), dtype=torch.int64)
        centers, clusters = self.centers - self.centers[0], []
        step = max(workspace_bytes // (8 * (2 * self.width + len(centers))), 1)
        for rows, row_factors in zip(values.split(step), factors.split(step), strict=True):
            offsets = torch.addcmul(-self.centers[0], rows, row_factors[:, None])
            scores = torch.addmm(centers.square().sum(dim=1), offsets, centers.T, alpha=-2)
            clusters.append(scores.argmin(dim=1))
        return torch.cat(clusters)

    def compute_scales(self, points: Points, indices: Tensor, clusters: Tensor) -> Tensor:
        """Return the scale of each of `points[indices]` as an offset from its cluster's center."""
        scales = indices.new_empty(len(indices), dtype=torch.float32)
        scan_kernels.compute_scales[cdiv(len(indices), _BLOCK_POINTS),](
            *points, self.centers, self._inverse_unit, indices, clusters, scales, len(scales),
            self.width, enable_fp_fusion=True,
        )  # fmt: skip
        return scales

    def build_tiles(self, points: Points, rows: Tensor, clusters: Tensor, scales: Tensor) -> Tiles:
        """Quantize `points[rows]`, which are sorted by their `clusters` and then their `scales`."""
        all_clusters = torch.arange(len(self.centers) + 1, device=self.device)
        sizes = torch.searchsorted(clusters, all_clusters).diff()
        padding = -sizes % TILE_ROWS
        ends = ((sizes + padding).cumsum(0) // TILE_ROWS).tolist()
        spans = [
            (cluster, tile, min(tile + _SPAN_TILES, end))
            for cluster, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
            for tile in range(start, end, _SPAN_TILES)
        ]
        positions = torch.arange(len(rows), device=self.device)
        positions += (padding.cumsum(0) - padding)[clusters]
        rows, clusters, scales = (
            values.new_full((ends[-1] * TILE_ROWS,), fill).index_copy_(0, positions, values)
            for values, fill in ((rows, -1), (clusters, 0), (scales, 0))
        )
        scales = scales.view(-1, TILE_ROWS).amax(dim=1)
        codes = self._quantize_points(points, rows, clusters, scales.repeat_interleave(TILE_ROWS))
        errors = codes.errors.view(-1, TILE_ROWS).amax(dim=1)
        span_table = torch.from_numpy(np.array(spans, np.int32)).to(self.device)
        return Tiles(codes.codes, codes.norms, scales, errors, span_table, rows.int())

    def quantize_queries(self, points: Points, batch: Tensor) -> Codes:
        """Return codes for each (cluster, query), with `batch` padded to whole blocks."""
        padded = torch.nn.functional.pad(batch, (0, -len(batch) % BLOCK_QUERIES))
        indices = padded.repeat(len(self.centers))
        clusters = torch.arange(len(indices), device=self.device) // len(padded)
        scales = self.compute_scales(points, indices, clusters)
        return self._quantize_points(points, indices, clusters, scales)

    def _quantize_points(
        self, points: Points, indices: Tensor, clusters: Tensor, scales: Tensor
    ) -> Codes:
        codes = indices.new_empty((len(indices), self.code_width), dtype=torch.int8)
        norms, errors = torch.empty_like(scales), torch.empty_like(scales)
        scan_kernels.quantize_points[len(indices) // _BLOCK_POINTS,](
            *points, self.centers, self._inverse_unit, indices, clusters, scales, codes, norms,
            errors, self.width, enable_fp_fusion=True,
        )  # fmt: skip
        return Codes(codes, scales, norms, errors)
