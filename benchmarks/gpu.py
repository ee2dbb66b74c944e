"""Time fit plus predict on an NVIDIA GPU, from host arrays to host arrays, beside PyTorch.

python -m benchmarks.gpu

The baselines multiply chunks of queries by all rows, and use nearkin's pinned upload. Each is
followed by its recall. nearkin's neighbors are checked against the CPU's on a sample of queries.
"""

import argparse
import itertools
from functools import partial

import numpy as np
import torch
import triton

from benchmarks.timing import measure_best_time
from nearkin import KNeighborsClassifier
from nearkin.backends.cuda.device import upload_rows
from nearkin.parallel import Executor

DEVICE = torch.device("cuda")
KINDS = ["noise", "clusters"]
CLASS_COUNT = 10
CHECKED_QUERY_COUNT = 500
CHUNK_BYTES = 1 << 32
GROUP_SIZE = 64
# Dense int8 operations per second of the SXM models, from NVIDIA's data sheets.
INT8_PEAKS = {"NVIDIA H100 80GB HBM3": 1979e12, "NVIDIA H200": 1979e12}


def generate_data(kind: str, row_count: int, width: int) -> np.ndarray:
    """Return standard normal float32 rows, or 200 overlapping clusters with decaying variances."""
    torch.manual_seed(0)
    data = torch.randn((row_count, width), device=DEVICE)
    if kind == "clusters":
        centers = 0.7 * torch.randn((200, width), device=DEVICE)
        data += centers[torch.randint(len(centers), (row_count,), device=DEVICE)]
        axes = torch.linalg.qr(torch.randn((width, width), device=DEVICE)).Q
        data = (data + 0.5) @ (axes * (torch.arange(width, device=DEVICE) + 4).rsqrt()[:, None])
    return data.cpu().numpy()


def select_by_topk(scores: torch.Tensor, k: int) -> torch.Tensor:
    return scores.topk(k, sorted=False).indices


def select_by_groups(scores: torch.Tensor, k: int) -> torch.Tensor:
    """Return what `topk` does, but read `scores` once: the top k are in the top k groups."""
    groups = scores.view(len(scores), GROUP_SIZE, -1)
    best_groups = select_by_topk(groups.amax(dim=1), k)
    offsets = torch.arange(GROUP_SIZE, device=DEVICE)[:, None] * groups.shape[2]
    columns = (best_groups[:, None] + offsets).flatten(1)
    return columns.gather(1, select_by_topk(scores.gather(1, columns), k))


BASELINES = {  # The value of `torch.set_float32_matmul_precision`, and the selection.
    "float32, topk": ("highest", select_by_topk),
    "TF32, topk": ("high", select_by_topk),
    "TF32, group maxima": ("high", select_by_groups),
}


def predict_with_pytorch(rows, labels, queries, k, precision, select):
    """Return the predictions on the host, and the neighbors on the device."""
    rows, labels, queries = (
        upload_rows(array, np.arange(len(array)), DEVICE, Executor())
        for array in (rows, labels, queries)
    )
    torch.set_float32_matmul_precision(precision)
    bias, chunk_size = rows.square().sum(dim=1) / -2, CHUNK_BYTES // (4 * len(rows)) // 128 * 128
    neighbors = torch.cat(
        [select(torch.addmm(bias, chunk, rows.T), k) for chunk in queries.split(chunk_size)]
    )
    torch.set_float32_matmul_precision("highest")
    return labels[neighbors].mode(dim=1).values.cpu().numpy(), neighbors


def print_workload(kind: str, width: int, arguments: argparse.Namespace) -> None:
    row_count, query_count, k = arguments.row_count, arguments.query_count, arguments.k
    rows, queries = np.split(generate_data(kind, row_count + query_count, width), [row_count])
    labels = np.random.default_rng(0).integers(CLASS_COUNT, size=row_count)
    model = KNeighborsClassifier(k, device="cuda")
    seconds = measure_best_time(lambda: model.fit(rows, labels).predict(queries))
    predict_seconds = measure_best_time(lambda: model.predict(queries), 0.5)

    distances, neighbors = model.kneighbors(queries)
    checked = np.linspace(0, query_count - 1, CHECKED_QUERY_COUNT).astype(int)
    expected = KNeighborsClassifier(k).fit(rows, labels).kneighbors(queries[checked])
    np.testing.assert_array_equal((distances[checked], neighbors[checked]), expected)

    peak = INT8_PEAKS.get(torch.cuda.get_device_name(), np.nan)
    share = 2 * row_count * width * query_count / predict_seconds / peak
    cells = [f"{row_count:,} x {width}, {kind}", f"{seconds * 1e3:,.0f}"]
    cells.append(f"{predict_seconds * 1e3:,.0f} ({share:.0%} of the int8 peak)")
    for options in BASELINES.values():
        predict = partial(predict_with_pytorch, rows, labels, queries, k, *options)
        baseline_seconds = measure_best_time(predict)
        found = predict_with_pytorch(rows, labels, queries[::10].copy(), k, *options)[1].cpu()
        recall = (found.numpy()[:, :, None] == neighbors[::10, None]).any(axis=2).mean()
        speedup = baseline_seconds / seconds
        cells.append(f"{baseline_seconds * 1e3:,.0f} (**{speedup:.1f}x**, {recall:.4f})")
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--widths", nargs="+", type=int, default=[128, 768])
    parser.add_argument("--row-count", type=int, default=1_000_000, help="a multiple of 64")
    parser.add_argument("--query-count", type=int, default=100_000)
    parser.add_argument("-k", type=int, default=10)
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    header = ["Rows", "nearkin (ms)", "predict alone", *BASELINES]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for width, kind in itertools.product(arguments.widths, arguments.kinds):
        print_workload(kind, width, arguments)


if __name__ == "__main__":
    main()
