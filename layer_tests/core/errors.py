"""What keeps every check from running. It says nothing of the thing under test."""


class WorkerUnavailable(RuntimeError):
    """The worker cannot start, or cannot list the devices."""
