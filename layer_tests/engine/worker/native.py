"""Compiled code, which pickle refuses. The other process loads the same file, or compiles the same source."""

import ctypes
import gc
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from layer_tests.engine.worker import libraries
from layer_tests.support.torch_private.kernels import reduced_definition

Reduced = tuple[Any, ...]

_TRITON_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
_FOREIGN_FUNCTION: Any = ctypes.CFUNCTYPE(None).__base__
_POINTER: Any = ctypes.POINTER(ctypes.c_int).__base__


def reduced(value: Any) -> Reduced | None:
    """How to pickle `value`, if it is of ctypes, of Triton, an operator's definition or a loose extension."""
    if isinstance(value, ctypes.CDLL):
        # Its attributes are the functions that have been looked up, with their argument types.
        functions = {name: each for name, each in vars(value).items() if isinstance(each, _FOREIGN_FUNCTION)}
        return type(value), (_library_file(value),), functions
    if isinstance(value, _FOREIGN_FUNCTION):
        return _reduced_function(value)
    if isinstance(value, type):
        return _reduced_type(value)
    if isinstance(value, types.ModuleType) and _is_loose_extension(value):
        return _extension, (value.__name__, _existing(str(value.__file__)))
    if isinstance(value, types.BuiltinFunctionType) and (module := _extension_of(value)):
        return getattr, (module, value.__name__)
    if (triton := sys.modules.get("triton.runtime.jit")) and isinstance(value, triton.JITFunction):
        return _reduced_triton(value)
    return reduced_definition(value)


def _existing(file: str) -> str:
    # macOS keeps its own libraries in a cache, and has no files of them.
    if not os.path.exists(file) and not (sys.platform == "darwin" and file.startswith(("/usr/lib/", "/System/"))):
        raise ValueError(f"the library {file} was deleted after it was loaded; keep the file until the check is over")
    return file


def _library_file(library: ctypes.CDLL) -> str | None:
    if not library._name:
        return None
    # Windows adds .dll to a name that lacks it.
    is_whole = os.path.isabs(library._name) and sys.platform != "win32"
    return _existing(str(library._name) if is_whole else libraries.file_of(library))


def _reduced_function(function: Any) -> Reduced:
    file, symbol = libraries.symbol_at(ctypes.cast(function, ctypes.c_void_p).value or 0) or ("", "")
    if not file:
        raise ValueError("a ctypes callback cannot be sent; make it inside the function that uses it")
    if not (name := getattr(function, "__name__", None) or symbol):
        raise ValueError("a ctypes function without a name cannot be sent; take it from its library by name")
    types_ = function.argtypes or getattr(function, "_argtypes_", None)
    return _function, (_existing(file), name, types_, function.restype, function.errcheck)


def _function(file: str, name: str, argtypes: Any, restype: Any, errcheck: Callable[..., Any] | None) -> Any:
    function = ctypes.CDLL(file)[name]
    function.restype = restype
    if argtypes is not None:
        function.argtypes = argtypes
    if errcheck is not None:
        function.errcheck = errcheck
    return function


def _reduced_type(kind: Any) -> Reduced | None:
    """ctypes tells its types apart by identity, so a copy of one will not do."""
    if kind.__base__ is _POINTER:
        return ctypes.POINTER, (kind._type_,)
    if kind.__base__ is ctypes.Array:
        return ctypes.ARRAY, (kind._type_, kind._length_)
    if kind.__base__ in (ctypes.Structure, ctypes.Union):
        layout = {name: getattr(kind, name) for name in ("_pack_", "_fields_") if hasattr(kind, name)}
        return _structure, (kind.__name__, kind.__base__, layout)
    return None


def _structure(name: str, base: Any, layout: dict[str, Any]) -> Any:
    return type(base)(name, (base,), layout)


def _is_loose_extension(module: types.ModuleType) -> bool:
    """As `torch.utils.cpp_extension.load` makes them: no import statement would find it."""
    spec = vars(module).get("__spec__")
    if spec is None or not isinstance(spec.loader, importlib.machinery.ExtensionFileLoader) or "." in spec.name:
        return False
    found = importlib.machinery.PathFinder.find_spec(spec.name)
    return found is None or found.origin != spec.origin


def _extension_of(function: types.BuiltinFunctionType) -> types.ModuleType | None:
    name = function.__module__
    if not name or "." in name:
        return None
    module = sys.modules.get(name)
    if module is None:
        # pybind11's functions do not know their module, which need not even be alive.
        homes = (each for each in gc.get_referrers(function) if isinstance(each, dict) and each.get("__name__") == name)
        module = types.ModuleType(name)
        vars(module).update(next(homes, None) or _mapped_extension(name))
    return module if _is_loose_extension(module) else None


def _mapped_extension(name: str) -> dict[str, Any]:
    for file in libraries.loaded():
        if os.path.basename(file).partition(".")[0] == name:
            return {"__file__": file, "__spec__": importlib.util.spec_from_file_location(name, file)}
    return {}


def _extension(name: str, file: str) -> types.ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _reduced_triton(function: Any) -> Reduced:
    """It holds locks and loaded code, so it is made again from its Python function."""
    module, name = function.fn.__module__, function.fn.__name__
    if module.startswith("triton.") and getattr(sys.modules[module], name, None) is function:
        return getattr, (sys.modules[module], name)
    options = {option: getattr(function, option) for option in _TRITON_OPTIONS if hasattr(function, option)}
    return _triton_function, (type(function), function.fn, options)


def _triton_function(kind: Any, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return kind(function, **options)
