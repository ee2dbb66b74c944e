"""Searching rows that are in device memory.

A search has three steps, for each batch of queries:

1. Estimate a radius for each query, from a scan of a sample of the rows.
2. Scan all rows, and set one bit for each pair that may be within the radius. Unlike a list, a bit
   mask cannot overflow, and its pairs are expanded in slices that fit.
3. Compute the distances of those pairs. A query whose k-th distance exceeds its radius may have
   missed a neighbor, so it is searched again with a larger radius.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from nearkin.backends.cuda import scan_kernels
from nearkin.backends.cuda.candidates import Candidates, split_by_total
from nearkin.backends.cuda.quantizer import (
    BLOCK_COLUMNS,
    BLOCK_QUERIES,
    TILE_ROWS,
    Codes,
    Points,
    Quantizer,
    Tiles,
)
from nearkin.backends.cuda.rerank import FLOAT32_INFINITY, compute_distances, select_kth_values
from nearkin.backends.results import UNLIMITED, compute_indptr

SCAN_OPTIONS = {"num_warps": 4, "num_stages": 3, "enable_fp_fusion": True}
TILE_WORDS: int = scan_kernels.TILE_WORDS.value
COARSE_MINIMA, FINE_MINIMA = 4, 32  # For each tile of the sample.
_SAMPLE_STRIDE = 8
_RANK_DEVIATIONS = 2.3  # The first radius is then too small for a few percent of the queries.
_RANK_GROWTH = 4
_PAIR_BYTES = 64  # Approximate peak device memory for each candidate pair.
_MAX_PAIRS = 1 << 24  # In one slice, all of which the host may receive.
_CODE_OVERHEAD_BYTES = 176  # For each query and center: indices, scale, norm, error and padding.


class DeviceSegment(NamedTuple):
    """Rows on the device, with the codes of all of them and of a sample."""

    points: Points
    is_cosine: bool
    quantizer: Quantizer
    tiles: Tiles
    sample_tiles: Tiles

    @classmethod
    def from_points(cls, points: Points, is_cosine: bool, workspace_bytes: int) -> DeviceSegment:
        quantizer = Quantizer(points)
        clusters = quantizer.assign_clusters(points, workspace_bytes)
        all_rows = torch.arange(len(clusters), device=clusters.device)
        scales = quantizer.compute_scales(points, all_rows, clusters)
        order = (clusters << 32 | scales.view(torch.int32)).argsort()
        tiles, sample_tiles = (
            quantizer.build_tiles(points, rows, clusters[rows], scales[rows])
            for rows in (order, order[::_SAMPLE_STRIDE])
        )
        return cls(points, is_cosine, quantizer, tiles, sample_tiles)

    def mask_rows(self, row_mask: Tensor) -> DeviceSegment:
        """Return a view of this segment in which only the rows in `row_mask` can be found."""
        tiles, sample_tiles = (
            each._replace(norms=each.norms.where(row_mask[each.rows], torch.inf))
            for each in (self.tiles, self.sample_tiles)
        )
        return self._replace(tiles=tiles, sample_tiles=sample_tiles)


class DeviceQueries(NamedTuple):
    """Float64 queries. No neighbor is beyond its query's limit, which each search lowers."""

    points: Points
    limits: Tensor
    groups: Tensor | None


class _Pairs(NamedTuple):
    """The candidate pairs of the queries `batch`, in CSR layout."""

    batch: Tensor
    indptr: Tensor
    queries: Tensor
    rows: Tensor
    distances: Tensor


def expand_masks(masks: Tensor, indptr: Tensor, pair_count: int) -> Tensor:
    """Return the positions of the bits of each query's mask, in the CSR layout `indptr`."""
    positions, (query_count, word_count) = masks.new_empty(pair_count), masks.shape
    if pair_count:
        scan_kernels.expand_masks[query_count, cdiv(word_count, scan_kernels.BLOCK_WORDS.value)](
            masks, indptr.int(), positions, word_count // TILE_WORDS, enable_fp_fusion=False
        )
    return positions


@dataclass
class SegmentSearch:
    """One search of `segment`. `k` is at most its number of rows, or `UNLIMITED`."""

    segment: DeviceSegment
    queries: DeviceQueries
    k: int
    include_ties: bool
    row_groups: Tensor | None
    workspace_bytes: int

    def find_candidates(self) -> Iterator[Candidates]:
        """Yield the candidates of every query once, and lower its limit to its k-th distance."""
        quantizer, limits = self.segment.quantizer, self.queries.limits
        code_bytes = len(quantizer.centers) * (quantizer.code_width + _CODE_OVERHEAD_BYTES)
        query_bytes = len(self.segment.tiles.rows) // 8 + code_bytes
        batch_size = max(self.workspace_bytes // query_bytes // BLOCK_QUERIES, 1) * BLOCK_QUERIES
        pending, radii = torch.arange(len(limits), device=limits.device), torch.empty_like(limits)
        expected_rank = self.k / _SAMPLE_STRIDE
        rank = math.ceil(expected_rank + _RANK_DEVIATIONS * math.sqrt(expected_rank))
        while len(pending):  # The rank eventually exceeds the sample, and a radius is its limit.
            for batch in pending.split(batch_size):
                codes = quantizer.quantize_queries(self.queries.points, batch)
                radii[batch] = limits[batch].minimum(self._estimate_radii(codes, batch, rank))
                for pairs in self._find_pairs(codes, batch, radii[batch]):
                    yield self._select_candidates(pairs, radii)
            pending, rank = (limits > radii).nonzero()[:, 0], rank * _RANK_GROWTH

    def _scan_tiles(
        self, codes: Codes, tiles: Tiles, words: int, radii: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return masks and counts of the pairs within `radii`, or else minimum squared lengths."""
        quantizer, tile_count = self.segment.quantizer, len(tiles.scales)
        query_count = len(codes.codes) // len(quantizer.centers)
        dtype = torch.float32 if radii is None else torch.int32
        output = codes.codes.new_empty((query_count, tile_count * words), dtype=dtype)
        counts = codes.codes.new_zeros(query_count, dtype=torch.int32)
        query_radii = codes.errors if radii is None else codes.errors.view(-1, query_count) + radii
        scan_kernels.scan_tiles[query_count // BLOCK_QUERIES, len(tiles.spans)](
            TensorDescriptor.from_tensor(codes.codes, [BLOCK_QUERIES, BLOCK_COLUMNS]),
            codes.scales, codes.norms, query_radii,
            TensorDescriptor.from_tensor(tiles.codes, [TILE_ROWS, BLOCK_COLUMNS]),
            tiles.norms, tiles.scales, tiles.errors, tiles.spans,
            output, counts, query_count, tile_count, quantizer.code_width,
            quantizer.code_width == BLOCK_COLUMNS, radii is None, words, **SCAN_OPTIONS,
        )  # fmt: skip
        return output, counts

    def _estimate_radii(self, codes: Codes, batch: Tensor, rank: int) -> Tensor:
        """Return roughly the distance of the sample's `rank`-th nearest row. It needs no proof."""
        quantizer, tiles = self.segment.quantizer, self.segment.sample_tiles
        if rank > len(tiles.scales) * FINE_MINIMA:
            return quantizer.centers.new_full(batch.shape, torch.inf)
        # A group of rows yields only its minimum, so a cluster needs several times `rank` groups.
        is_coarse = len(tiles.scales) >= rank * len(quantizer.centers)
        minima, _ = self._scan_tiles(
            codes, tiles, COARSE_MINIMA if is_coarse else FINE_MINIMA, None
        )
        indptr = torch.arange(len(batch) + 1, device=batch.device) * minima.shape[1]
        lengths = select_kth_values(minima, indptr, rank).double().sqrt() * quantizer.unit
        return lengths.square() / 2 if self.segment.is_cosine else lengths

    def _find_pairs(self, codes: Codes, batch: Tensor, radii: Tensor) -> Iterator[_Pairs]:
        """Yield a superset of the pairs within `radii`. Excluded pairs are infinitely distant."""
        points, is_cosine, quantizer, tiles, _ = self.segment
        lengths = (2 * radii + (quantizer.width + 16) * 2.0**-48).sqrt() if is_cosine else radii
        lengths = ((lengths + 2.0**-500) / quantizer.unit).float()
        lengths = pad(lengths, (0, -len(batch) % BLOCK_QUERIES))
        masks, counts = self._scan_tiles(codes, tiles, TILE_WORDS, lengths)
        host_indptr = compute_indptr(counts[: len(batch)].cpu().numpy().astype("int64"))
        max_pairs = min(self.workspace_bytes // _PAIR_BYTES, _MAX_PAIRS)
        for part in split_by_total(host_indptr, max_pairs):
            pair_count = int(host_indptr[part.stop] - host_indptr[part.start])
            indptr = pad(counts[part].cumsum(0), (1, 0))
            queries = batch[part].int().repeat_interleave(counts[part], output_size=pair_count)
            rows = tiles.rows[expand_masks(masks[part], indptr, pair_count)]
            distances = compute_distances(
                self.queries.points.values, points.values, queries, rows, is_cosine
            )
            if self.row_groups is not None and self.queries.groups is not None:
                is_excluded = self.row_groups[rows] == self.queries.groups[queries]
                distances.masked_fill_(is_excluded, torch.inf)
            yield _Pairs(batch[part], indptr, queries, rows, distances)

    def _select_candidates(self, pairs: _Pairs, radii: Tensor) -> Candidates:
        """Lower the limits, and download the pairs within those that are final."""
        batch, indptr, queries, rows, distances = pairs
        limits = self.queries.limits
        if self.k != UNLIMITED and len(distances):
            limits[batch] = limits[batch].minimum(select_kth_values(distances, indptr, self.k))
        is_final = limits <= radii  # Every row within the radius has an exact distance.
        cutoffs = limits.where(is_final, -1)[queries]
        is_kept = distances <= cutoffs
        entries = is_kept.nonzero()[:, 0]
        if len(entries) > 2 * self.k * len(batch) and not self.include_ties:
            # Of a large tie, only the first rows can be needed, so the others are not downloaded.
            keys = ((rows + 1) * (distances == cutoffs)).where(is_kept, FLOAT32_INFINITY)
            last_keys = torch.empty_like(limits, dtype=torch.int32)
            last_keys[batch] = select_kth_values(keys, indptr, self.k)
            entries = (is_kept & (keys <= last_keys[queries])).nonzero()[:, 0]
        offsets = pad(is_final[batch], (0, 1), value=True).nonzero()[:, 0]
        fields = (
            batch[offsets[:-1]],
            torch.searchsorted(entries, indptr[offsets]),
            distances[entries],
            rows[entries],
        )
        return Candidates(*(field.cpu().numpy() for field in fields))
