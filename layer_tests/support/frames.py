"""Which of the running code is the user's."""

import inspect
import os
import sysconfig
from pathlib import Path

import numpy as np
import torch

_OURS = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARIES = (*(f"{Path(str(each.__file__)).parent}{os.sep}" for each in (torch, np)), _OURS)
_STANDARD, _INSTALLED = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def is_users(file: str) -> bool:
    """A model library such as transformers counts as the user's code. Python, torch, NumPy and this package do not."""
    is_standard = file.startswith((_STANDARD, "<frozen")) and not file.startswith(_INSTALLED)
    return not is_standard and not file.startswith(_LIBRARIES)


def users_line() -> str:
    """The innermost line of the user's that is running now, as "file:line"."""
    frame = inspect.currentframe()
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
