"""The one place that reaches into torch's private APIs. A new torch release can only break this package."""

import sys
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import keystr, tree_flatten, tree_flatten_with_path, tree_leaves, tree_map, tree_unflatten

__all__ = [
    "DispatchMode",
    "compiled_from",
    "forget_scripted_classes",
    "is_operator",
    "keystr",
    "named_arguments",
    "op_name",
    "script_function",
    "script_source",
    "size_oblivious",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
    "typed_storage",
    "uncompiled",
    "unknown_operator",
    "unobserved",
    "untyped_storage",
    "writes_to",
    "written_arguments",
]


class DispatchMode(TorchDispatchMode):
    """Sees every aten call."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # The default imports torch._dynamo, which takes seconds.
        return False

    def __enter__(self) -> Any:
        # Compiling under a mode marks code as uncompilable for good, and torch.cond compiles even in eager.
        self._stance = ExitStack()
        self._stance.enter_context(uncompiled())
        return super().__enter__()

    def __exit__(self, *details: Any) -> None:
        with self._stance:
            super().__exit__(*details)


def uncompiled() -> AbstractContextManager[Any]:
    """What is marked with `torch.compile` runs as it is written."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def compiled_from(value: Any) -> Any:
    """The module or function inside what `torch.compile` returned, or None."""
    if isinstance(value, torch.nn.Module):
        return dict(vars(value).get("_modules", {}).items()).get("_orig_mod")
    is_wrapper = isinstance(value, types.FunctionType) and not getattr(value, "_torchdynamo_disable", False)
    return vars(value).get("_torchdynamo_orig_callable") if is_wrapper else None


def is_operator(value: object) -> bool:
    """Whether it is a member of `torch.ops`, which pickle refuses."""
    return isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket)


def unknown_operator(error: AttributeError) -> str:
    """Its name, if that is what the error is about."""
    return f"{error.obj.name}::{error.name}" if isinstance(error.obj, torch._ops._OpNamespace) else ""


def op_name(op: Any) -> str | None:
    """A name such as aten::add, for any overload of that operator; None for what is no operator."""
    return op._schema.name if isinstance(op, torch._ops.OpOverload) else None


def named_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those of this call of an operator, with the defaults."""
    declared = op._schema.arguments
    defaults = {each.name: each.default_value for each in declared if each.has_default_value()}
    return defaults | dict(zip((each.name for each in declared), args, strict=False)) | kwargs


def writes_to(tensor: torch.Tensor) -> int:
    """How often it, or a view of it, has been written to."""
    return 0 if tensor.is_inference() else tensor._version


def written_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that this call of an operator writes to."""
    given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
    written = [given.get(a.name) for a in op._schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    return [leaf for leaf in tree_leaves(written) if isinstance(leaf, torch.Tensor)]


def forget_scripted_classes() -> None:
    """TorchScript keeps each class that it compiled, with the globals of that moment, for ever."""
    torch._C._jit_clear_class_registry()
    torch.jit._recursive.concrete_type_store = torch.jit._recursive.ConcreteTypeStore()
    torch.jit._state._clear_class_state()


def script_source(function: Any) -> Any:
    """The Python function that `torch.jit.script` compiled into this one, or None."""
    source = getattr(function, "_torchdynamo_inline", None)
    # A traced function remembers its source too.
    scripted = torch.jit._state._try_get_jit_cached_function(source) if isinstance(source, types.FunctionType) else None
    return source if scripted is not None and scripted.qualified_name == function.qualified_name else None


def script_function(name: str, loaded: torch.jit.ScriptModule) -> Any:
    """A saved function is loaded as a module, which scripted code may not call. This makes it a function again."""
    graph = loaded.inlined_graph.copy()
    graph.eraseInput(0)
    return torch._C._create_function_from_graph(name, graph)


def size_oblivious(enabled: bool) -> AbstractContextManager[Any]:
    """Keeps export from taking dimensions of size 0 and 1 for constants."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=enabled)  # type: ignore[attr-defined]


def untyped_storage(storage: torch.TypedStorage) -> torch.UntypedStorage:
    return storage._untyped_storage


def typed_storage(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.TypedStorage:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


@contextmanager
def unobserved() -> Iterator[None]:
    """No mode sees the torch calls in here."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield
