"""Calling one function on many items: here, in local worker processes, or on a Ray cluster.

The function and the items travel by cloudpickle and the results come back the same way, so workers need no shared
disk. A call that raises, or whose worker dies, fails alone.
"""

import concurrent.futures as futures
import contextlib
import itertools
import logging
import os
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

import loky
import torch as th
from tqdm import tqdm

Submit = Callable[[Any], futures.Future[Any]]

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_NO_GPU = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "")
_IDLE_SECONDS, _WATCH_SECONDS = 60, 0.5
_CONNECT_SECONDS = 10


class Failure(NamedTuple):
    """Stands for the result of a call that raised, or whose worker died."""

    reason: str
    """One line."""
    traceback: str = ""

    def report(self, name: str) -> None:
        """Tells the user now, above any progress bar."""
        tqdm.write(f"{name} failed: {self.reason}\n{self.traceback}".rstrip(), file=sys.stderr)


class JobsFailed(ValueError):
    """Some jobs have failed. The others have finished, and are saved."""

    def __init__(self, failures: Mapping[str, Failure]) -> None:
        name, first = next(iter(failures.items()))
        others = f" and {len(failures) - 1} more" if len(failures) > 1 else ""
        super().__init__(f"{name}{others} failed, and will be tried again next time: {first.reason}")
        self.failures = dict(failures)


def _attempt[Item](function: Callable[[Item], Any], item: Item, caught: type[BaseException] = BaseException) -> Any:
    threads = th.get_num_threads()
    th.set_num_threads(1)
    try:
        with mock.patch.dict(os.environ, LOKY_MAX_CPU_COUNT="1"):  # A call has one core, and starts no workers itself.
            return function(item)
    except caught as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        return Failure(reason, traceback.format_exc())
    finally:
        th.set_num_threads(threads)


@contextlib.contextmanager
def _this_process(function: Callable[[Any], Any]) -> Iterator[Submit]:
    def submit(item: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        future.set_result(_attempt(function, item, Exception))
        return future

    yield submit


def _end_with(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _prepare_worker(driver: int) -> None:
    if os.name == "posix":  # There a process gets another parent when its own is killed.
        threading.Thread(target=_end_with, args=(driver,), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to act on.
    tqdm.set_lock(threading.RLock())  # Its own lock is a semaphore, which a killed worker would leak.


@contextlib.contextmanager
def _processes(function: Callable[[Any], Any]) -> Iterator[Submit]:
    """Each worker is a pool of its own, because a pool fails all of its calls when one of its workers dies."""
    latest: dict[loky.ProcessPoolExecutor, futures.Future[Any]] = {}

    def submit(item: Any) -> futures.Future[Any]:
        for pool in [pool for pool, future in latest.items() if future.done()]:
            try:
                latest[pool] = pool.submit(_attempt, function, item)
                return latest[pool]
            except loky.BrokenProcessPool:
                del latest[pool]
                pool.shutdown()
        # Where a worker cannot watch its driver, the time-out ends it.
        pool = loky.ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, env=ONE_THREAD, initializer=_prepare_worker, initargs=(os.getpid(),)
        )
        latest[pool] = pool.submit(_attempt, function, item)
        return latest[pool]

    # loky replaces a worker whose memory has grown, between jobs. Nothing is lost by it.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="loky")
    try:
        yield submit
    finally:
        with futures.ThreadPoolExecutor() as threads:
            for pool, future in latest.items():
                threads.submit(pool.shutdown, kill_workers=not future.done())


def _check_address(address: str) -> None:
    """Ray would try a wrong address for many minutes."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdigit():
        raise ValueError(f"A Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise ConnectionError(f"No Ray cluster answers at {address}: {error}.") from error


@contextlib.contextmanager
def _cluster(function: Callable[[Any], Any], address: str, gpu: bool) -> Iterator[Submit]:
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if not connected:
        _check_address(address)
    import ray

    with contextlib.ExitStack() as stack:
        if not connected:
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (ray.exceptions.RayError, RuntimeError) as error:  # Such as a missing token, or another version.
                raise ConnectionError(f"Cannot join the Ray cluster at {address}: {error}") from error
            stack.callback(ray.shutdown)
        # Ray leaves every GPU visible to a task that asks for none, so all such tasks would crowd onto the first.
        needs: dict[str, Any] = {"num_gpus": 1} if gpu else {"runtime_env": {"env_vars": _NO_GPU}}
        task, shared = ray.remote(num_cpus=1, max_retries=0, **needs)(_attempt), ray.put(function)
        running: dict[futures.Future[Any], Any] = {}

        def submit(item: Any) -> futures.Future[Any]:
            reference = task.remote(shared, item)
            future = reference.future()
            running[future] = reference
            future.add_done_callback(running.pop)
            return future

        try:
            yield submit
        finally:
            for reference in list(running.values()):
                ray.cancel(reference, force=True)


def _outcome(future: futures.Future[Any]) -> Any:
    if (error := future.exception()) is None:
        return future.result()
    if type(error).__name__ in ("TerminatedWorkerError", "WorkerCrashedError"):
        return Failure("Its worker was killed, or crashed.")
    return Failure(f"{type(error).__name__}: " + str(error).strip().partition("\n")[0], str(error))


@contextlib.contextmanager
def run_each[Item](
    function: Callable[[Item], Any],
    items: Iterable[Item],
    count: int,
    workers: int | None = None,
    ray: str | None = None,
    *,
    gpu: bool = False,
) -> Iterator[Iterator[tuple[Item, Any]]]:
    """Calls ``function`` on each item, with one PyTorch thread. Leaving the block ends any calls that still run.

    Args:
        function: With whatever all the calls share. It goes to a cluster only once.
        items: Each is taken when a worker is free for it.
        count: The most items that there can be.
        workers: How many calls run at once. By default the usable cores, or on Ray as many as the cluster can
            take. With 1, or with one item, local calls run in this process.
        ray: The address of a running Ray cluster. If this process is already connected to one, that is used.
        gpu: Whether each call on Ray gets a GPU of its own. Otherwise it sees none.

    Yields:
        An iterator over each item with its result or ``Failure``, as they finish.
    """
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}.")
    width = min(count, workers or (count if ray else loky.cpu_count()))
    if ray and count:
        backend = _cluster(function, ray, gpu)
    else:
        backend = _processes(function) if width > 1 else _this_process(function)

    def results(submit: Submit, waiting: Iterator[Item]) -> Iterator[tuple[Item, Any]]:
        running: dict[futures.Future[Any], Item] = {}
        while True:
            running |= {submit(item): item for item in itertools.islice(waiting, width - len(running))}
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                yield running.pop(future), _outcome(future)

    with backend as submit:
        yield results(submit, iter(items))
