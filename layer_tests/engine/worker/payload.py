"""Objects packed for another process: local classes, lambdas, scripted modules and large tensors alike."""

import ast
import contextlib
import functools
import hashlib
import inspect
import io
import linecache
import marshal
import pickle
import pkgutil
import re
import site
import sys
import sysconfig
import textwrap
import types
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np
import torch

from layer_tests.engine.worker import mapped, native, stand_ins
from layer_tests.support.torch_private import (
    compiled_from,
    is_operator,
    script_function,
    script_source,
    typed_storage,
    untyped_storage,
)

T = TypeVar("T")

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_OURS = ("layer_tests", "custom_ops", "pytorch_layer_test_class")
_CLASS_ID = re.compile("[0-9a-f]{32}")
_device: ContextVar[str] = ContextVar("device", default="cpu")
_detached: ContextVar[list[torch.Tensor]] = ContextVar("detached")


class Payload(Generic[T]):
    """A packed object. Its buffers are views of the tensors, not copies; each `open` makes a copy."""

    unwrapped = False
    """Something in it was wrapped by `torch.compile`, and travels without that."""
    _files: Mapping[mapped.Address, mapped.MappedFile] = {}
    """They last as long as this object."""

    def __init__(
        self, buffers: Sequence[Any], imports: dict[str, object] | None = None, class_ids: Sequence[str] = ()
    ) -> None:
        self.buffers, self._class_ids = buffers, class_ids
        self.imports = imports or {}
        """The user's packages that opening will import, each with a token that changes on a reload."""

    @classmethod
    def of(cls, value: T, by_value: bool = True, weights: Iterable[torch.Tensor] = ()) -> "Payload[T]":
        """Without `by_value`, the user's loose files are imported too, and so run again.

        If the `weights` inside it are large, they stay in files. It then opens only for as long as it lives here.
        """
        files = mapped.files_for(weights)
        try:
            return cls._pack(value, by_value, files)
        except Exception:
            # A loose file's globals may hold what cannot be pickled. Importing that file still works.
            return cls._pack(value, False, files)

    @classmethod
    def _pack(cls, value: T, by_value: bool, files: Mapping[mapped.Address, mapped.MappedFile]) -> "Payload[T]":
        file = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        with contextlib.ExitStack() as cleanup:
            pickler = _Pickler(file, buffers.append, cleanup if by_value else None)
            pickler.files = files
            pickler.dump(value)
            # More pickles follow, with what TorchScript needs to compile a function that was sent by value.
            while pickler.sources or pickler.annotations:
                more, pickler.sources, pickler.annotations = (pickler.sources, pickler.annotations), {}, []
                pickler.dump(more)
        # Arrays, because Python's garbage collector crashes on a memoryview in a cycle, such as a kept traceback.
        arrays = (np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers)
        payload = cls([file.getvalue(), *arrays], pickler.imports, pickler.class_ids)
        payload.unwrapped, payload._files = pickler.unwrapped, files
        return payload

    @property
    def size(self) -> int:
        return sum(memoryview(buffer).nbytes for buffer in self.buffers)

    def digest(self) -> bytes:
        """Equal for payloads that open to the same code and data, though a local class is made anew each time."""
        first = bytes(self.buffers[0])
        for class_id in self._class_ids:
            first = first.replace(class_id.encode(), b"")
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in (first, *self.buffers[1:]))).digest()

    def open(self, device: str = "cpu", detached: list[torch.Tensor] | None = None) -> T:
        """A new copy, with every tensor on `device`. With "", each is on the device that it was packed from.

        No tensor of the copy wants a gradient, and `detached` gets those that did.
        """
        file = io.BytesIO(self.buffers[0])
        token, listing = _device.set(device), _detached.set([] if detached is None else detached)
        try:
            unpickler = pickle.Unpickler(file, buffers=self.buffers[1:])
            value: T = unpickler.load()
            while file.tell() < len(self.buffers[0]):
                sources, annotations = unpickler.load()
                linecache.cache.update(sources)
                for function, names in annotations:
                    function.__globals__.update(names)
        finally:
            _device.reset(token)
            _detached.reset(listing)
        return value


class Unsent(Payload[T]):
    """Stands in for the payload of an object that cannot be packed. It opens to the object itself."""

    def __init__(self, value: T) -> None:
        super().__init__([])
        self._value = value

    def open(self, device: str = "cpu", detached: list[torch.Tensor] | None = None) -> T:
        return self._value


@dataclass(frozen=True)
class Prepacked:
    """Inside another payload, it opens as the object that this payload holds, which is not packed again."""

    payload: Payload[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self.payload,)


def _opened(payload: Payload[T]) -> T:
    return payload.open(_device.get(), _detached.get())


class _Pickler(cloudpickle.Pickler):
    def __init__(
        self, file: io.BytesIO, on_buffer: Callable[[pickle.PickleBuffer], None], by_value: contextlib.ExitStack | None
    ) -> None:
        super().__init__(file, protocol=5, buffer_callback=on_buffer)
        self._by_value = by_value
        self.imports: dict[str, object] = {}
        self.class_ids: list[str] = []
        self.unwrapped = False
        self.files: Mapping[mapped.Address, mapped.MappedFile] = {}
        self.sources: dict[str, Any] = {}
        self.annotations: list[tuple[types.FunctionType, dict[str, Any]]] = []

    def reducer_override(self, value: Any) -> Any:
        if reduced := stand_ins.reduced(value, self._travels_by_value):
            return reduced
        if (inner := compiled_from(value)) is not None:
            self.unwrapped = True
            return stand_ins.same, (inner,)
        match value:
            case Payload():
                self.imports |= value.imports
                return Payload, ([pickle.PickleBuffer(buffer) for buffer in value.buffers],)
            case torch.Tensor():
                return _reduced_tensor(value)
            case torch.nn.Module() if torch.nn.utils.parametrize.is_parametrized(value):
                # Such a module refuses because its class is made on the fly, which is no obstacle here.
                return object.__new__, (type(value),), vars(value)
            case torch.nn.Module() if stand_ins.is_packed(value):
                return stand_ins.empty_module, (type(value),), value.__getstate__()
            case torch.TypedStorage():
                return typed_storage, (untyped_storage(value), value.dtype)
            case torch.UntypedStorage() if self.files and (file := self.files.get(mapped.address_of(value))):
                return _mapped_storage, (file.path, file.size)
            case torch.UntypedStorage():
                flat = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
                return _storage, (pickle.PickleBuffer(flat.cpu().numpy()), str(value.device))  # type: ignore[arg-type]
            case np.ndarray():
                return value.__reduce_ex__(4)  # A copy, so that two openings share nothing.
            case torch.jit.ScriptFunction() if (source := script_source(value)) is not None:
                return torch.jit.script, (source,)
            case torch.jit.ScriptFunction():
                return _load_function, (value.name, _saved(torch.jit.save, value))
            case torch.jit.ScriptModule():
                return _load_scripted, (_saved(torch.jit.save, value),)
            case torch.export.ExportedProgram():
                return _load_exported, (_saved(torch.export.save, value),)
            case types.CodeType(co_filename=name):
                if name in linecache.cache and not Path(name).exists():
                    self.sources[name] = (0, None, linecache.getlines(name), name)
                # cloudpickle would drop the file name, by which TorchScript finds the source.
                return marshal.loads, (marshal.dumps(value),)
            case types.ModuleType(__name__=name) if name.startswith("torch.") and type(value) is not types.ModuleType:
                # torch.ops, its namespaces and torch.backends are modules of their own classes, which pickle refuses.
                return pkgutil.resolve_name, (f"torch:{name.removeprefix('torch.')}",)
            case _ if (compiled := native.reduced(value)) is not None:
                return compiled
            case types.ModuleType():
                self._meet(value)
            case types.FunctionType() | type():
                self._meet(sys.modules.get(value.__module__))
            case _ if is_operator(value):
                return _operator, (str(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            # cloudpickle gives each class that it sends by value a random identity.
            self.class_ids += [each for each in reduced[1] if isinstance(each, str) and _CLASS_ID.fullmatch(each)]
        if isinstance(value, types.FunctionType) and reduced is not NotImplemented and value.__name__ != "<lambda>":
            names = _annotation_names(value.__code__) & value.__globals__.keys()
            self.annotations += [(value, {name: value.__globals__[name] for name in names})] if names else []
        return reduced

    def _travels_by_value(self, function: Any) -> bool:
        self._meet(sys.modules.get(function.__module__))
        loose = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        return function.__module__ in loose or function.__module__ not in sys.modules or "<" in function.__qualname__

    def _meet(self, module: types.ModuleType | None) -> None:
        """Loose files travel by value, with their globals as they are now. Packages are imported."""
        file = getattr(module, "__file__", None)
        if module is None or not file or file.startswith(_INSTALLED) or module.__name__.partition(".")[0] in _OURS:
            return
        if self._by_value is None or not _is_loose(module.__name__, file, tuple(sys.path)):
            self.imports[module.__name__] = module.__spec__
        elif module.__name__ in sys.modules and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._by_value.callback(cloudpickle.unregister_pickle_by_value, module)


@functools.lru_cache(maxsize=1024)
def _is_loose(name: str, file: str, search_path: tuple[str, ...]) -> bool:
    path = Path(file)
    if path.suffix != ".py":
        return False
    if path.name.startswith(("test_", "conftest")) or ("." not in name and path.name != "__init__.py"):
        return True
    top = name.partition(".")[0]
    findable = any(path.is_relative_to(Path(entry, top).absolute()) for entry in search_path)
    return not findable and not (path.parent / "__init__.py").exists()


@functools.lru_cache(maxsize=1024)
def _annotation_names(code: types.CodeType) -> set[str]:
    """Bytecode does not mention them, so cloudpickle leaves them behind."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return set()
    found = [getattr(node, field, None) for node in ast.walk(tree) for field in ("annotation", "returns")]
    return {node.id for each in filter(None, found) for node in ast.walk(each) if isinstance(node, ast.Name)}


def _operator(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


def _reduced_tensor(tensor: torch.Tensor) -> Any:
    if _is_ordinary(tensor):
        # Most are, and torch's own way takes several times as long.
        return _view, (tensor.untyped_storage(), tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
    rebuild, arguments, *rest = tensor.__reduce_ex__(5)
    if isinstance(arguments[0], torch.UntypedStorage):
        # Newer dtypes, such as float8 and uint16, give an untyped storage and want a typed one back.
        arguments = (typed_storage(arguments[0], torch.uint8), *arguments[1:])
    return (_without_gradient, (rebuild, arguments)) if tensor.requires_grad else (rebuild, arguments, *rest)


def _is_ordinary(tensor: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor or vars(tensor) or tensor.layout != torch.strided or not tensor.is_cpu:
        return False
    return not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())


def _view(storage: torch.UntypedStorage, dtype: torch.dtype, *placing: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *placing)


def _without_gradient(rebuild: Callable[..., torch.Tensor], arguments: tuple[Any, ...]) -> torch.Tensor:
    """Tracing refuses a function whose closure holds a tensor that wants a gradient."""
    tensor = rebuild(*arguments)
    tensor.requires_grad = False
    _detached.get().append(tensor)
    return tensor


def _storage(buffer: Any, origin: str) -> torch.UntypedStorage:
    flat = torch.empty(memoryview(buffer).nbytes, dtype=torch.uint8, device="cpu")
    flat.numpy()[:] = np.frombuffer(buffer, dtype=np.uint8)
    return flat.to(_device.get() or origin).untyped_storage()


def _mapped_storage(path: Path, size: int) -> torch.UntypedStorage:
    flat = torch.empty(0, dtype=torch.uint8, device="cpu").set_(mapped.opened(path, size))
    return flat.to(_device.get() or "cpu").untyped_storage()


def _saved(save: Callable[[Any, io.BytesIO], None], program: Any) -> pickle.PickleBuffer:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        save(program, file)
    return pickle.PickleBuffer(file.getvalue())


def _load_scripted(saved: Any) -> torch.jit.ScriptModule:
    return torch.jit.load(io.BytesIO(saved), map_location=_device.get() or None)


def _load_function(name: str, saved: Any) -> Any:
    return script_function(name, _load_scripted(saved))


def _load_exported(saved: Any) -> torch.export.ExportedProgram:
    from torch.export.passes import move_to_device_pass

    program = torch.export.load(io.BytesIO(saved))
    return move_to_device_pass(program, _device.get()) if _device.get() else program
