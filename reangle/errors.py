"""Exceptions that the command line reports without a traceback."""


class ReangleError(Exception):
    """An error that the user can correct. The message names the file or key, cause and remedy."""


class TrainingInterruptedError(ReangleError):
    """A signal stopped the run, which can be resumed."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by signal {signal_number}; the same command continues the run")
        self.signal_number = signal_number
