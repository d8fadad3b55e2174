"""The shared libraries that this process has loaded. Each system has its own way to ask."""

import ctypes
import os
import sys
from typing import Any

import psutil

_FROM_ADDRESS_UNCOUNTED = 0x4 | 0x2
_LONGEST_PATH = 32768


class _Symbol(ctypes.Structure):
    """What `dladdr` fills in."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def loaded() -> list[str]:
    """Their files, perhaps among others that are mapped."""
    if sys.platform == "darwin":
        dyld = ctypes.CDLL(None)
        dyld._dyld_get_image_name.restype = ctypes.c_char_p
        return [os.fsdecode(dyld._dyld_get_image_name(number)) for number in range(dyld._dyld_image_count())]
    else:
        return [region.path for region in psutil.Process().memory_maps()]


def file_of(library: ctypes.CDLL) -> str:
    """The name by which it was loaded may be relative to a folder that has since been left."""
    if sys.platform == "win32":
        name = ctypes.create_unicode_buffer(_LONGEST_PATH)
        ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(library._handle), name, len(name))
        return name.value
    elif sys.platform == "darwin":
        namesakes = (file for file in loaded() if os.path.basename(file) == os.path.basename(library._name))
        return next((file for file in namesakes if ctypes.CDLL(file)._handle == library._handle), library._name)
    else:
        # The third word of a `link_map`, which is what a handle points to, is an address inside the library.
        return _mapped_at(ctypes.cast(library._handle, ctypes.POINTER(ctypes.c_void_p))[2])


def symbol_at(address: int) -> tuple[str, str] | None:
    """The file that a function lies in, and its name where the system tells."""
    if sys.platform == "win32":
        handle = ctypes.c_void_p()
        ask = ctypes.windll.kernel32.GetModuleHandleExW
        if not ask(_FROM_ADDRESS_UNCOUNTED, ctypes.c_void_p(address), ctypes.byref(handle)):
            return None
        return file_of(ctypes.CDLL("", handle=handle.value)), ""
    else:
        symbol = _Symbol()
        if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(symbol)):
            return None
        file = os.fsdecode(symbol.file)
        is_whole = os.path.isabs(file) or sys.platform == "darwin"
        return file if is_whole else _mapped_at(address), os.fsdecode(symbol.name or b"")


def _mapped_at(address: int) -> str:
    process: Any = psutil.Process()
    for region in process.memory_maps(grouped=False):
        start, end = (int(each, 16) for each in region.addr.split("-"))
        if start <= address < end:
            return str(region.path.removesuffix(" (deleted)"))
    raise ValueError("a ctypes function lies in no library")
