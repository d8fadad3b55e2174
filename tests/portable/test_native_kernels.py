"""`check_kernel` on compiled code that every system has: the C library's own."""

import ctypes
import ctypes.util

import pytest
import torch

from layer_tests import check_kernel
from layer_tests.check_kernel.report import Property
from tests.systems import WINDOWS


def copying(flaw):
    library = ctypes.CDLL("msvcrt" if WINDOWS else ctypes.util.find_library("c"))
    library.memmove.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t

    def kernel(x):
        y, aside = torch.empty_like(x), ctypes.create_string_buffer(4)
        library.memmove(y.data_ptr(), 8 if flaw is Property.CRASH else x.data_ptr(), x.nbytes)
        if flaw is Property.READ:
            library.memmove(aside, x.data_ptr() + x.nbytes, 4)
        if flaw is Property.WRITE:
            library.memmove(y.data_ptr() + x.nbytes, aside, 4)
        return y

    return kernel


@pytest.mark.parametrize("flaw", [None, Property.READ, Property.WRITE, Property.CRASH], ids=lambda x: x and x.name)
def test_verdict(flaw):
    report = check_kernel(copying(flaw), torch.clone, (torch.linspace(-2, 3, 64),), vary=False)
    assert [each.broken for each in report.failures] == [flaw] * bool(flaw), report
    assert not report.refused
