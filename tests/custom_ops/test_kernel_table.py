"""A functor and a row of the table are all that an activation needs."""

import inspect
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import custom_ops
from custom_ops import _codegen

PACKAGE = Path(custom_ops.__file__).parent


def test_the_stubs_follow_the_table():
    stub = (PACKAGE / "_activations.pyi").read_text(encoding="utf-8")
    assert stub == _codegen.python_stub(), "run: python -m custom_ops stubs"


@pytest.mark.parametrize("name", _codegen.function_names())
def test_a_function_is_an_ordinary_one(name):
    function = getattr(custom_ops, name)
    assert name in custom_ops.__all__
    assert pickle.loads(pickle.dumps(function)) is function
    assert name.removeprefix("prepare_").removesuffix("_") in inspect.getsource(function)
    assert function.__doc__
    assert list(inspect.signature(function).parameters)[-3:] == ["backend", "add", "mul"]


@pytest.mark.parametrize(
    ("name", "defaults"),
    [
        ("relu", {"negative_slope": 0.0}),
        ("leaky_relu", {"negative_slope": 0.01}),
        ("celu", {"alpha": 1.0}),
        ("elu", {"alpha": 1.0}),
        ("gelu", {"approximate": "none"}),
        ("silu", {}),
        ("mish", {}),
        ("softplus", {"beta": 1.0, "threshold": 20.0}),
    ],
)
def test_signatures(name, defaults):
    for function, tensors in [(name, ["src"]), (f"{name}_", ["out", "src"]), (f"prepare_{name}", ["out", "src"])]:
        found = [
            (each.name, each.default) for each in inspect.signature(getattr(custom_ops, function)).parameters.values()
        ]
        required = [(tensor, inspect.Parameter.empty) for tensor in tensors]
        assert found == [*required, *defaults.items(), ("backend", "nvidia"), ("add", None), ("mul", None)]


@pytest.mark.slow
@pytest.mark.gpu
def test_the_manuals_new_activation_works_everywhere(cuda, tmp_path):
    manual = (
        (PACKAGE.parent / "docs" / "reference" / "kernels.md")
        .read_text(encoding="utf-8")
        .split("## Adding an activation")[1]
    )
    functor, row = (manual.split(f"```{language}\n")[1].split("```")[0] for language in ("cpp", "python"))
    package = shutil.copytree(PACKAGE, tmp_path / "custom_ops")
    for file, place, text in [
        ("csrc/functors.h", "struct Silu {", functor),
        ("_table.py", '    Activation("silu"', row),
    ]:
        source = (package / file).read_text(encoding="utf-8")
        (package / file).write_text(source.replace(place, text + place), encoding="utf-8")
    script = """if True:
        import torch, custom_ops
        x = torch.randn(64, 64, device="cuda", requires_grad=True)
        def both(y):
            return y, torch.autograd.grad(y.square().sum(), x)
        expected = both(torch.nn.functional.softshrink(x.t() + x, 0.3))
        torch.testing.assert_close(both(custom_ops.softshrink(x.t(), 0.3, add=x)), expected)
        with custom_ops.use_custom_ops() as used:
            torch.testing.assert_close(both(torch.nn.functional.softshrink(x.t() + x, 0.3)), expected)
        assert used.launches["softshrink"] == used.launches["softshrink_backward"] == 1
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
