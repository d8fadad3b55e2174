"""Tells a worker that is stuck on a lock from one that is only slow."""

from pathlib import Path


def deadlocked(pid: int) -> bool:
    """Whether the process waits for a lock while none of its threads runs.

    A corrupt heap does this: `free` follows an overwritten header, and waits for a lock that is none.
    """
    process = Path(f"/proc/{pid}")
    try:
        states = [stat.read_text().rpartition(") ")[2][0] for stat in process.glob("task/*/stat")]
        return set(states) == {"S"} and "futex" in (process / "wchan").read_text()
    except OSError:
        return False
