"""Thread-level parallelism. Kernels are serial and release the GIL; `Executor` runs them."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from queue import Empty, SimpleQueue

import numpy as np

from nearkin.errors import InputError
from nearkin.thread_limits import get_default_thread_count

type ProgressCallback = Callable[[int, int], None]

_MAX_THREADS = 512
# A chunk is at most this multiple of its minimum size, so that the threads finish together.
_MAX_CHUNK_RATIO = 16
_thread_state = threading.local()
_default_n_jobs = ContextVar("default_n_jobs", default=-1)


class _ThreadPool:
    """Daemon threads, so that Ctrl-C at any moment cannot leave one that blocks the exit."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._thread_count = 0

    def _serve_queue(self) -> None:
        while True:
            self._queue.get()()

    def submit_copies(self, function: Callable[[], None], copy_count: int) -> None:
        """Call `function` `copy_count` times concurrently, without waiting for the calls."""
        while self._thread_count < copy_count:
            threading.Thread(target=self._serve_queue, name="nearkin", daemon=True).start()
            self._thread_count += 1
        for _ in range(copy_count):
            self._queue.put(function)


_thread_pool = _ThreadPool()
if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=lambda: _ThreadPool.__init__(_thread_pool))


def _resolve_n_jobs(n_jobs: int | None) -> int:
    if n_jobs == 0:
        raise InputError("n_jobs is 0; give a number of threads, or None for all cores")
    return n_jobs or _default_n_jobs.get()


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Make `n_jobs` the default of every `Executor` created in the block. None changes nothing."""
    with _default_n_jobs.set(_resolve_n_jobs(n_jobs)):
        yield


class Executor:
    """The thread budget, cancellation flag and progress callback of one call.

    Parameters
    ----------
    n_jobs : int or None
        Number of threads. -1 is all usable cores, -2 all but one, and so on. None is -1, unless
        `limit_threads` sets another default.
    progress : callable or None
        `progress(done, total)` counts queries. It is called by one thread at a time.
    """

    def __init__(self, n_jobs: int | None = None, progress: ProgressCallback | None = None) -> None:
        self._n_jobs, self.progress = _resolve_n_jobs(n_jobs), progress

    @cached_property
    def stop_flag(self) -> np.ndarray:
        """A boolean array of one element that kernels poll, and that cancels them when set."""
        return np.zeros(1, np.bool_)

    @property
    def thread_count(self) -> int:
        """Number of threads to use. It is 1 inside a task, so that nested calls are serial."""
        if getattr(_thread_state, "in_task", False):
            return 1
        if self._n_jobs < 0:
            self._n_jobs = max(get_default_thread_count() + 1 + self._n_jobs, 1)
        return min(self._n_jobs, _MAX_THREADS)

    def run_tasks[Task](
        self,
        function: Callable[[Task], object],
        tasks: Sequence[Task],
        serial: bool = False,
        short_tasks: bool = True,
    ) -> None:
        """Call `function` on every task, and raise the first exception that any call raises.

        Pass `serial` if the work costs less than waking a thread. Without `short_tasks` the
        calling thread only waits, so that Ctrl-C can set `stop_flag` while a kernel runs.
        """
        if serial or getattr(_thread_state, "in_task", False):
            for task in tasks:
                function(task)
            return
        stop_flag, indices = self.stop_flag, iter(range(len(tasks)))
        worker_errors: SimpleQueue[BaseException | None] = SimpleQueue()

        def consume_tasks() -> None:
            _thread_state.in_task = True
            try:
                for index in indices:
                    if not stop_flag[0]:
                        function(tasks[index])
                    worker_errors.put(None)
            except BaseException as error:
                worker_errors.put(error)
                stop_flag[0] = True
            finally:
                _thread_state.in_task = False

        try:
            worker_count = min(self.thread_count, len(tasks)) - short_tasks
            _thread_pool.submit_copies(consume_tasks, worker_count)
            if short_tasks:
                consume_tasks()
            pending_count = len(tasks)
            while pending_count:
                with suppress(Empty):  # On Windows, Ctrl-C interrupts only a wait with a timeout.
                    if (error := worker_errors.get(timeout=0.25)) is not None:
                        raise error
                    pending_count -= 1
        except BaseException:
            stop_flag[0] = True
            raise

    def run_chunks(self, function: Callable[[slice], object], count: int, min_size: int) -> None:
        """Call `function` on slices that cover `range(count)`, each of `min_size` or more."""
        if count < 2 * (min_size := max(min_size, 1)):
            function(slice(0, count))
        else:
            self.run_tasks(function, self.split_range(count, _MAX_CHUNK_RATIO * min_size, min_size))

    def split_range(self, count: int, max_size: int, min_size: int = 1) -> list[slice]:
        """Split `range(count)` into equal slices of at most `max_size`.

        Their number is a multiple of `thread_count`, where `min_size` allows.
        """
        total = -(-count // max(max_size, 1))
        if count >= 2 * min_size:
            thread_count = self.thread_count
            total = max(total, min(-(-total // thread_count) * thread_count, count // min_size))
        return [slice(count * i // total, count * (i + 1) // total) for i in range(total)]


class ObjectPool[Item]:
    """A few reusable objects by key. An object is out of the pool while a thread uses it."""

    _CAPACITY = 8

    def __init__(self) -> None:
        self._items: dict[Hashable, Item] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ObjectPool, ()

    def acquire[*Arguments](
        self, key: Hashable, factory: Callable[[*Arguments], Item | None], *arguments: *Arguments
    ) -> Item | None:
        """Remove and return the object stored under `key`, or else `factory(*arguments)`."""
        return self._items.pop(key, None) or factory(*arguments)

    def release(self, key: Hashable, item: Item) -> None:
        """Store `item` under `key` for the next `acquire`."""
        if len(self._items) >= self._CAPACITY:
            self._items.clear()
        self._items[key] = item
