"""The interface of a back end."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from nearkin.backends.results import ResultHandler, SearchParameters
from nearkin.backends.workload import Workload
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor


class Backend(ABC):
    """One algorithm that searches `workload.train_data[workload.row_ids]`.

    The constructor builds its index. `search.planner` lists the back ends and chooses among them.
    """

    # False if results are exact only under an assumption. The planner then waits to be asked.
    is_exact: ClassVar[bool] = True
    device: ClassVar[str] = "cpu"  # The planner never chooses another device by itself.
    # The class of the attribute `state`, if the built index can be saved; see `backends.state`. The
    # constructor then takes such a state as a third argument, and validates it instead of building.
    state_type: ClassVar[type | None] = None
    state: Any

    @abstractmethod
    def __init__(self, workload: Workload, executor: Executor) -> None: ...

    @classmethod
    @abstractmethod
    def supports(cls, workload: Workload) -> bool:
        """Return whether this back end can search the workload's metric and data layout."""

    @classmethod
    def estimate_cost(cls, workload: Workload) -> float:
        """Return the nanoseconds for each query, including its share of building the index.

        The default suits a back end that is the only one to support its workloads.
        """
        return 0.0

    def confirm_cost(self, workload: Workload, max_cost: float, executor: Executor) -> bool:
        """Return False if the built index turns out to cost more than `max_cost` for each query."""
        return True

    @abstractmethod
    def search(
        self,
        queries: Matrix,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor,
    ) -> None:
        """Pass every query's neighbors to `handler` once: in chunks, in any order and thread."""
