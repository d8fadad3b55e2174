"""What a worker's exit code means."""

import signal
from dataclasses import dataclass

from layer_tests.results.result import SIGNALS_FROM_OUTSIDE

# Each with the signal that Linux has for the same fault, so that results and known failures hold on both.
_STATUSES = {
    0x80000002: ("a misaligned access", "SIGBUS"),
    0x80000003: ("a breakpoint", "SIGTRAP"),
    0xC0000005: ("an access violation", "SIGSEGV"),
    0xC0000006: ("a page that could not be read", "SIGBUS"),
    0xC000001D: ("an illegal instruction", "SIGILL"),
    0xC000008E: ("a floating-point division by zero", "SIGFPE"),
    0xC0000090: ("an invalid floating-point operation", "SIGFPE"),
    0xC0000091: ("a floating-point overflow", "SIGFPE"),
    0xC0000094: ("an integer division by zero", "SIGFPE"),
    0xC0000095: ("an integer overflow", "SIGFPE"),
    0xC0000096: ("a privileged instruction", "SIGILL"),
    0xC00000FD: ("a stack overflow", "SIGSEGV"),
    0xC000013A: ("Ctrl-C", "SIGINT"),
    0xC0000374: ("a corrupted heap", "SIGABRT"),
    0xC0000409: ("an abort or a stack buffer overrun", "SIGABRT"),
    0xE06D7363: ("an uncaught C++ exception", "SIGABRT"),
}
# What Task Manager and taskkill, psutil, and PowerShell's Stop-Process leave. A program may exit with them too.
_TERMINATED = (1, 15, 0xFFFFFFFF)
_FIRST_FAULT = 0x80000000


@dataclass(frozen=True)
class Death:
    cause: str
    """Goes on from "The worker"."""
    signal: str | None = None
    detail: str = ""
    maybe_killed: bool = False
    """Windows does not tell whether another process ended it."""
    too_big: bool = False

    @property
    def killed(self) -> bool:
        return self.signal in SIGNALS_FROM_OUTSIDE and not self.too_big


KILLED = Death("died of SIGKILL", "SIGKILL")


def on_posix(code: int) -> Death:
    name = next((known.name for known in signal.Signals if known == -code), None)
    return Death(f"died of {name}" if name else f"exited with code {code}", name)


def on_windows(code: int) -> Death:
    if code in _STATUSES:
        fault, name = _STATUSES[code]
        return Death(f"died of {fault}", name, f"That is Windows' status 0x{code:08X}, which stands for {name}.")
    if code >= _FIRST_FAULT and code not in _TERMINATED:
        return Death("died of a fault", detail=f"Windows gave it the status 0x{code:08X}.")
    return Death(f"exited with code {code}", maybe_killed=code in _TERMINATED)
