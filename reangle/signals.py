"""Handling of the signals with which a job scheduler stops a command."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from reangle.errors import TrainingInterruptedError

STOP_SIGNALS = [signal.Signals[name] for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]


class _SignalInterrupt(BaseException):
    """Passes through code that skips an input file on `ReangleError` or any `Exception`."""


@contextmanager
def raise_on_stop_signal() -> Iterator[None]:
    """Raise `TrainingInterruptedError` on `STOP_SIGNALS`, so child processes exit in order."""

    def raise_interrupt(signal_number: int, _frame: object) -> None:
        raise _SignalInterrupt(signal_number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in STOP_SIGNALS:
                previous_handler = signal.signal(signal_number, raise_interrupt)
                stack.callback(signal.signal, signal_number, previous_handler)
        try:
            yield
        except _SignalInterrupt as error:
            raise TrainingInterruptedError(error.args[0]) from None
