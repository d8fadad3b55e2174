"""What keeps every check from running. It says nothing of the thing under test."""


class WorkerUnavailable(RuntimeError):
    """The worker cannot start, or cannot list the devices."""


class WorkerFailed(RuntimeError):
    """Work of our own raised, crashed or hung in the worker, and the caller had no way to go on without it."""
