"""`accelerate(model)`: a model's norms, activations, gates and rotary embeddings call our kernels."""

import sys
from collections import Counter
from collections.abc import Hashable
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import nn

from custom_ops import _native
from custom_ops._accelerate import classes, proofs
from custom_ops._accelerate.kernels import Activation, Fusion, Gate, Layer, Norm, Residual
from custom_ops._accelerate.rewriting import Kind, Site, sites_of

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, quiet: bool = False) -> Model:
    """Changes `model` so that it calls our kernels, and returns it. Unless `quiet`, it says on stderr what it changed.

    A layer is replaced only if it computes the same as a kernel on samples. Whenever its tensors do not suit the
    kernel, as on the CPU, it runs its own code.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
    if _native.visible_archs():
        _native.load()  # a missing compiler is an error now, and not in the middle of a run

    modules = [each for each in model.modules() if classes.can_change(each)]
    layers: dict[Hashable, Layer | None] = {}  # a model repeats a few kinds of layer, and each is proved once
    for module in filter(_is_leaf, modules):
        if (kind := proofs.kind_of(module)) not in layers:
            layers[kind] = proofs.recognise_layer(module)
        if layer := layers[kind]:
            classes.change(module, layer)
    prove = cache(_prove)
    for module in modules:
        if classes.recipe_of(module) is None:
            callees = [(site, site.resolve(module)) for site in sites_of(type(module).forward) or ()]
            fusions = tuple(prove(site, callee) if _can_be_tried(callee) else None for site, callee in callees)
            if any(fusions):
                classes.change(module, fusions)
    if not quiet:
        print(_summary(model), file=sys.stderr)
    return model


def _is_leaf(module: nn.Module) -> bool:
    return next(module.children(), None) is None


def _prove(site: Site, callee: Any) -> Fusion | None:
    if isinstance(callee, nn.Module) and site.on_self:
        layer = None if site.keywords else classes.recipe_of(callee)
        if site.kind is Kind.RESIDUAL and isinstance(layer, Norm):
            return Residual(layer.name)
        return Gate(layer) if site.kind is Kind.GATE and isinstance(layer, Activation) else None
    if isinstance(callee, nn.Module) and callee.state_dict():  # libraries of kernels wrap functions in empty modules
        return None
    if site.kind is Kind.GATE:
        return proofs.recognise_gate(callee, site.keywords)
    return proofs.recognise_rope(callee, site.keywords) if site.kind is Kind.ROPE else None


def _can_be_tried(callee: Any) -> bool:
    """A method is not tried on samples, since it could change its object."""
    if isinstance(callee, partial):
        return not callee.args and not isinstance(callee.func, nn.Module) and _can_be_tried(callee.func)
    if isinstance(callee, BuiltinFunctionType):
        return callee.__self__ is None or isinstance(callee.__self__, ModuleType)
    return isinstance(callee, (FunctionType, nn.Module))


def _summary(model: nn.Module) -> str:
    changed: Counter[str] = Counter()
    alone: Counter[str] = Counter()
    for module in model.modules():
        name, recipe = type(module).__name__, classes.recipe_of(module)
        if isinstance(recipe, tuple):
            changed.update(f"{fusion.name}, inside {name}" for fusion in recipe if fusion)
        elif recipe is not None:
            changed[f"{recipe.name}, for {name}"] += 1
        elif "forward" in vars(module):
            alone[f"{name} (its forward has been wrapped)"] += 1
        elif _is_leaf(module):
            alone[name] += 1
        elif not isinstance(module, torch.jit.ScriptModule) and sites_of(type(module).forward) is None:
            alone[f"the forward of {name} (its source cannot be read)"] += 1

    title = type(model).__name__
    lines = [f"custom_ops: {title} now calls" if changed else f"custom_ops: nothing in {title} was recognised."]
    lines += [f"{count:6} x {what}" for what, count in changed.items()]
    if alone:
        lines.append(f"Left alone: {', '.join(f'{count} x {name}' for name, count in alone.most_common())}.")
    parameters = [each for each in model.parameters() if each.is_floating_point()]
    if changed and parameters and not any(each.device.type == _native.DEVICE for each in parameters):
        lines.append("The model is not on a GPU. Until it is, it runs its own code.")
    elif changed and parameters and all(each.dtype == torch.float64 for each in parameters):
        lines.append("The model is in float64, in which it runs its own code.")
    return "\n".join(lines)
