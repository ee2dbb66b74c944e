"""The GPU as a back end. It finds candidates; the host orders them with the shared code."""

from functools import partial

from nearkin.backends.base import Backend
from nearkin.backends.results import ResultHandler, SearchParameters
from nearkin.backends.workload import Workload
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.parallel import Executor
lazy from nearkin.backends.cuda.candidates import Candidates, split_by_total
lazy from nearkin.backends.cuda.device import lock_device
lazy from nearkin.backends.cuda.index import CudaIndex
lazy from nearkin.backends.cuda.requirements import check_device, supports_metric
lazy from nearkin.backends.cuda.self_check import verify_first_search

_ENTRIES_PER_TASK = 1 << 14


class CudaBackend(Backend):
    device = "cuda"

    def __init__(self, workload: Workload, executor: Executor) -> None:
        check_device("cuda")  # An unpickled index may be on another machine.
        self._workload = Workload(workload.train_data, workload.row_ids, workload.metric)
        self._index = CudaIndex(self._workload, executor)

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return supports_metric(workload.metric) and not is_sparse(workload.train_data)

    def search(
        self,
        queries: Matrix,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor,
    ) -> None:
        with verify_first_search(self._workload, queries, parameters, executor) as check_result:

            def handle_part(candidates: Candidates, part: slice) -> None:
                result = candidates.select_neighbors(part, parameters)
                check_result(result)
                handler(result)

            batches = self._index.find_candidates(queries, parameters, executor)
            while not executor.stop_flag[0]:
                with lock_device(self._index.device):  # Released for `handler`, which may search.
                    candidates = next(batches, None)
                if candidates is None:
                    return
                parts = list(split_by_total(candidates.indptr, _ENTRIES_PER_TASK))
                executor.run_tasks(partial(handle_part, candidates), parts, len(parts) < 2)
