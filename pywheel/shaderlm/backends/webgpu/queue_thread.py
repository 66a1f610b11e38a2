"""The thread that talks to a native device's queue, as a browser's GPU process does for a page.

Drivers block: lavapipe in a submit until the one before has run, and any of them when the GPU hangs. wgpu-py's own
polling thread is not used, since it holds a lock that keeps the next submit waiting until the GPU is idle.
"""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from shaderlm.backends.webgpu.device import Counters
from shaderlm.errors import DeviceError

POLL_SECONDS = (0.0002, 0.004)
CLOSE_SECONDS = 3.0


@dataclass(frozen=True)
class Readback:
    is_ready: Callable[[], bool]
    take: Callable[[], bytes]


Job = Callable[[], Readback | None]


class QueueThread:
    """Runs jobs in order. After one fails, so does every result that is not in yet."""

    def __init__(self, poll: Callable[[], None], destroy: Callable[[], None], counters: Counters) -> None:
        self._poll = poll
        self._destroy = destroy
        self._counters = counters
        self._jobs: queue.SimpleQueue[tuple[Job, Future[bytes] | None] | None] = queue.SimpleQueue()
        self._waiting: deque[tuple[Readback, Future[bytes]]] = deque()
        self._failure: Exception | None = None
        self._last_job = 0.0
        self._thread = threading.Thread(target=self._run, name="shaderlm-gpu", daemon=True)
        self._thread.start()

    def post(self, job: Callable[[], None]) -> None:
        self._jobs.put((job, None))

    def ask(self, job: Callable[[], Readback]) -> Future[bytes]:
        result: Future[bytes] = Future()
        result.set_running_or_notify_cancel()  # work that is queued cannot be taken back
        if self._failure is None:
            self._jobs.put((job, result))
        else:
            result.set_exception(self._failure)
        return result

    def close(self) -> None:
        self._failure = self._failure or DeviceError("The device was closed.")
        self._jobs.put(None)
        self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        while True:
            pause = min(max((time.perf_counter() - self._last_job) / 16, POLL_SECONDS[0]), POLL_SECONDS[1])
            with contextlib.suppress(queue.Empty):
                if (entry := self._jobs.get(timeout=pause if self._waiting else None)) is None:
                    break
                self._start(*entry)
            self._collect()
        self._collect()
        with contextlib.suppress(Exception):  # a lost device has nothing left to free
            self._destroy()

    def _start(self, job: Job, result: Future[bytes] | None) -> None:
        started = time.thread_time()
        try:
            if self._failure is None and (readback := job()) is not None and result is not None:
                self._waiting.append((readback, result))
        except Exception as error:  # noqa: BLE001 - handed to whoever waits
            self._failure = error
        if self._failure is not None and result is not None and all(result is not own for _, own in self._waiting):
            result.set_exception(self._failure)
        self._counters.background_seconds += time.thread_time() - started
        self._last_job = time.perf_counter()

    def _collect(self) -> None:
        try:
            if self._waiting and self._failure is None:
                self._poll()
                while self._waiting and self._waiting[0][0].is_ready():
                    data = self._waiting[0][0].take()
                    self._waiting.popleft()[1].set_result(data)
        except Exception as error:  # noqa: BLE001 - handed to whoever waits
            self._failure = error
        while self._failure is not None and self._waiting:
            self._waiting.popleft()[1].set_exception(self._failure)
