"""Lists what a release offers. `python tests/released/interface.py > FILE.json`, run on a release, records it."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import json
import re
import subprocess
import sys

MODULES = {
    "layer_tests": None,
    "layer_tests.locate": None,
    "layer_tests.options": ["Options"],
    "layer_tests.reproducer": ["reproducer"],
    "layer_tests.cli": ["main"],
    "layer_tests.suites": [],
    "layer_tests.sweep": [],
    "layer_tests.sweep.test_operators": [],
    "layer_tests.plugin": [],
    "pytorch_layer_test_class": None,
    "custom_ops": None,
}
HOOKS = ("_test", "_prepare_input", "_resolve_input_shape_dtype", "_check_kind_exist")


def parameters(function):
    """Each as "name kind default", in order."""
    listed = inspect.signature(function).parameters.values()
    return [f"{p.name} {p.kind.name} {'required' if p.default is p.empty else repr(p.default)}" for p in listed]


def described(name, value):
    """By dotted name: the parameters of what can be called, and None for anything else."""
    if not inspect.isclass(value):
        return {name: parameters(value) if callable(value) else None}
    if issubclass(value, enum.Enum):
        return {f"{name}.{member.name} = {member.value}": None for member in value}
    found = {name: None}
    if dataclasses.is_dataclass(value):
        found = {name: parameters(value)} | {f"{name}.{field.name}": None for field in dataclasses.fields(value)}
    for key in dir(value):
        if (not key.startswith("_") or key in HOOKS) and not hasattr(Exception, key):
            member = getattr(value, key)
            found[f"{name}.{key}"] = parameters(member) if inspect.isfunction(member) else None
    return found


def names():
    found = {}
    for path, listed in MODULES.items():
        module = importlib.import_module(path)
        found[path] = None
        for name in module.__all__ if listed is None else listed:
            found |= described(f"{path}:{name}", getattr(module, name))
    return found


def flags():
    from layer_tests.cli import models, sweeps

    commands = argparse.ArgumentParser().add_subparsers()
    models.add_commands(commands)
    sweeps.add_commands(commands)
    helps = {name: parser.format_help() for name, parser in commands.choices.items()}
    found = {f"{name} {flag}" for name, text in helps.items() for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)}
    text = subprocess.check_output([sys.executable, "-m", "pytest", "-p", "layer_tests.plugin", "--help"], text=True)
    return sorted(found | {f"pytest {flag}" for flag in re.findall(r"^  (--layer-[\w-]+)", text, re.MULTILINE)})


if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in (names() | dict.fromkeys(flags())).items()]
    print("{\n" + ",\n".join(lines) + "\n}")
