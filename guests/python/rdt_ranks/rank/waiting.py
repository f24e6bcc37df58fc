"""Waiting for a call: on any thread, up to a timeout, and with a word to the driver if it may be for ever."""

from __future__ import annotations

import _thread
import threading
import time
from collections.abc import Callable

from rdt_native import IS_SIMULATED, channel, clocks

from . import link, progress, status, threads, tracing
from .calls import Call

# A rank that has waited so long with nothing happening tells the driver.
_REPORT_SECONDS = 1.0 if IS_SIMULATED else 0.1
# If it has other threads, they get so much real time to make a call.
_THREADS_SECONDS = 5.0
# A script that gives one wait no longer than this means to hear that it has timed out.
_LONGEST_MEANT_TIMEOUT = 60.0
# A wait gives way to other threads so often, and for so long.
_SLICE, _PAUSE = 0.002, 0.0002
_BACKGROUND_SECONDS = 0.01
_FOR_EVER = 1e9

_has_work = threading.Event()
_is_background_started = False


class _Wait:
    def __init__(self, call: Call, timeout: float, may_report: bool) -> None:
        self.call, self.may_report = call, may_report
        self.now = time.monotonic()
        self.end = self.now + timeout
        self.delay = min(_REPORT_SECONDS, timeout / 4)
        self.has_reported = False
        self._note_progress()

    def _note_progress(self) -> None:
        self.steps = progress.steps_taken
        self.quiet_since, self.really_quiet_since = self.now, clocks.real_time()

    def step(self, has_other_threads: bool) -> None:
        left = max(0, self.end - self.now)
        longest = _SLICE if has_other_threads else self.delay
        if not IS_SIMULATED:
            return progress.step(min(longest, left))
        if has_other_threads or (self.may_report and not self.has_reported):
            progress.set_alarm(self.now, longest)
        progress.step(left)

    def check_progress(self, others: list[int]) -> None:
        self.now = time.monotonic()
        if progress.steps_taken != self.steps:
            self.withdraw_report()
            self._note_progress()
            return
        if self.now - self.quiet_since >= 0.99 * self.delay:
            progress.ask_for_losses()
        if threads.may_call(others):
            self.really_quiet_since = clocks.real_time()
        elif self.may_report and not self.has_reported and self._is_overdue(others):
            self.has_reported = _report(self.call)

    def _is_overdue(self, others: list[int]) -> bool:
        if others:
            return clocks.real_time() - self.really_quiet_since >= _THREADS_SECONDS
        # A timer can end a rounding error early.
        return self.now - self.quiet_since >= 0.99 * self.delay

    def withdraw_report(self) -> None:
        if self.has_reported:
            self.has_reported = False
            link.tell("waiting", None)


def wait(call: Call, timeout: float, is_own_timeout: bool = False, is_over: Callable[[], bool] | None = None) -> bool:
    """Whether it has ended in time, or `is_over` has come to hold."""
    is_over = is_over or (lambda: call.is_done)
    if is_over():
        return True
    waiter = _Wait(call, timeout, not is_own_timeout or timeout > _LONGEST_MEANT_TIMEOUT)
    thread = _thread.get_ident()
    threads.in_waits[thread] += 1
    try:
        while True:
            others = threads.others()
            with progress.lock:
                if not is_over():
                    waiter.step(bool(others))
                if not is_over():
                    waiter.check_progress(others)
            progress.complete_futures()
            if is_over():
                return True
            if waiter.now >= waiter.end:
                return False
            if others:
                clocks.real_sleep(_PAUSE)
    finally:
        threads.in_waits[thread] -= 1
        waiter.withdraw_report()


def poll() -> None:
    """Takes on whatever can go on, with no wait."""
    threads.note_caller()
    with progress.lock:
        if progress.has_phases():
            progress.ask_for_losses()
        progress.step(0)
    progress.complete_futures()


def _report(call: Call) -> bool:
    found = None if call.is_done else status.while_waiting(call)
    if found is None:
        return False
    for unfinished in progress.unfinished:
        for part in unfinished.running:
            tracing.note(unfinished, part, has_ended=False)
    link.tell("waiting", found.packed())
    return True


def go_on_while_asleep(seconds: float) -> float:
    """For `time.sleep` in the simulator. Gives what is left of it once no call is under way."""
    if not progress.unfinished:
        return seconds
    now = time.monotonic()
    end = now + seconds
    while progress.unfinished and end - now > 1e-9:
        with progress.lock:
            progress.set_alarm(now, end - now)
            progress.step(_FOR_EVER)
        progress.complete_futures()
        now = time.monotonic()
    return max(0, end - now)


def go_on_in_background() -> None:
    """So that queued calls begin, receives fetch and futures complete while the script computes.

    The simulator has no need of it, since computing takes no time there, and a thread would make its runs differ.
    """
    global _is_background_started
    if IS_SIMULATED:
        return
    _has_work.set()
    if not _is_background_started:
        _is_background_started = True
        _thread.start_new_thread(_run_in_background, ())


def _run_in_background() -> None:
    steps, callbacks = progress.steps_taken, None
    while _has_work.wait():
        # A large all-reduce takes several phases in shared memory.
        time.sleep(_PAUSE if progress.has_phases() and progress.steps_taken != steps else _BACKGROUND_SECONDS)
        steps = progress.steps_taken
        if progress.lock.acquire(blocking=False):
            try:
                if progress.unfinished and channel.is_in_call():
                    progress.step(0)
                elif not progress.has_futures_to_complete():
                    _has_work.clear()
            finally:
                progress.lock.release()
        if progress.has_futures_to_complete() and not (callbacks and callbacks.is_alive()):
            # They are the script's code, and may wait. So they get a thread that `threads` knows of.
            callbacks = threading.Thread(target=progress.complete_futures, name="callbacks", daemon=False)
            callbacks.start()
