"""Running a study's jobs on a `concurrent.futures` executor, whose workers may be anywhere.

A job first goes without its files. A worker that cannot read them says so, and the job goes again
with them. Workers keep what they were sent, so a model crosses the network a few times for each
worker, and not for each point.
"""

import threading
import uuid
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from . import _native
from ._call import POLL_MS, Reply, follow
from ._errors import UsageError
from .policy import Policy, name_of

# Unless `jobs` says otherwise. It bounds the copies of a model that wait in an executor's queue.
_JOBS_IN_FLIGHT = 64

_OWN = threading.local()
# Workers that are threads of this process find here that nobody waits for them.
_ENDED_STUDIES: set[str] = set()


class Dispatcher:
    """The sending end. It submits jobs, and passes their outcomes on to the study."""

    def __init__(self, executor: Executor, policy: Policy | None, limit: int | None) -> None:
        self._executor = executor
        self._policy = policy
        self._limit = limit
        self._study = uuid.uuid4().hex
        self._jobs: _native.Jobs | None = None
        # Each job's index, and whether it is to take its files along.
        self._waiting: deque[tuple[int, bool]] = deque()
        self._running: dict[Future[str | None], int] = {}

    def start(self, jobs: _native.Jobs) -> None:
        self._jobs = jobs
        self._waiting.extend((index, False) for index in range(len(jobs)))

    def step(self) -> bool:
        """Waits a moment for some job to end. False if there is none to wait for."""
        if self._jobs is None:
            return False
        while self._waiting and len(self._running) < int(self._limit or _JOBS_IN_FLIGHT):
            self._submit(self._jobs, *self._waiting.popleft())
        if not self._running:
            return False
        wait(self._running, POLL_MS / 1000, FIRST_COMPLETED)
        # `wait` overlooks a future that an executor's shutdown has cancelled.
        for future in [future for future in self._running if future.done()]:
            self._collect(self._jobs, future)
        return True

    def stop(self) -> None:
        _ENDED_STUDIES.add(self._study)
        for future in self._running:
            future.cancel()

    # A broken executor, or a worker that dies, costs only these jobs their results.

    def _submit(self, jobs: _native.Jobs, index: int, with_files: bool) -> None:
        try:
            files = jobs.files(index) if with_files else None
            task = (_native.__version__, self._study, jobs.json(index), files, self._policy)
            self._running[self._executor.submit(evaluate, *task)] = index
        except Exception as cause:
            jobs.fail(index, f"it could not be submitted: {cause!r}")

    def _collect(self, jobs: _native.Jobs, future: Future[str | None]) -> None:
        index = self._running.pop(future)
        try:
            outcome = future.result()
        except Exception as cause:
            jobs.fail(index, f"its worker failed: {cause!r}")
            return
        if outcome is None:
            self._waiting.appendleft((index, True))
        else:
            jobs.finish(index, outcome)


def evaluate(
    version: str, study: str, job: str, files: list[bytes] | None, policy: Policy | None
) -> str | None:
    """A worker's end. Gives the job's outcome, or `None` if it needs the job's files."""
    if version != _native.__version__:
        raise UsageError(f"the worker has pimc {_native.__version__}, and the study {version}")
    if not hasattr(_OWN, "worker"):
        _OWN.worker = _native.Worker()
    replies: list[Reply] = []
    call = _OWN.worker.start(job, files, name_of(policy))
    follow(
        call, replies, progress=False, policy=policy, is_abandoned=lambda: study in _ENDED_STUDIES
    )
    return next((reply.json for reply in replies if isinstance(reply, _native.Answer)), None)
