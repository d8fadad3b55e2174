"""Real OpenVINO, with faults planted on operations that are otherwise sound.

    @pytest.mark.planted(sinh="wrong_value", cosh="crash")
    def test_it():
        assert check(torch.sinh, (x,)).results[0].status == "wrong_value"

The mark also serves as a module's `pytestmark`, and then holds for its fixtures too. `plant(...)` replaces the faults
for the rest of a test, and `plant()` mends them all. The device is still "CPU". The faults hold in this process, in the
worker, and in any Python that inherits `PYTHONPATH` and `PLANTED_FAULTS`: a command, xdist, pytester, a reproducer.
So leave `PYTHONPATH` alone, which holds the checkout already, and read `os.environ` only when the test runs.

A name is the type of an OpenVINO node in lower case, such as sinh, softplus, cumsum, multiply or reducemean.
With the last two kinds it is PyTorch's name, which is mostly the same. The kinds:

    wrong_value          each element is 1 too large, which a softmax or a norm behind it hides
    loses_nan            NaN becomes 0, and all else is right
    wrong_shape          there is a further first dimension, of size 1
    wrong_dtype          float16 for floats and int16 for integers, where the node is an output of the model
    error, crash, hang   compiling raises, segfaults or never ends
    unsupported          the converter has no rule for it
    ignores_arguments    it is converted from its first argument alone. With softplus, `beta=1` is then right,
                         `beta=1.05` is about 5% off, and `fix` can mend it.

`Fault` narrows one: `cosh=Fault("wrong_value", after="sinh")` is wrong only in that combination.
The product knows nothing of this: sitecustomize.py wraps OpenVINO's own functions when they are imported.
"""

import json
import os

from tests.planted.sitecustomize import VARIABLE, Fault

__all__ = ["FOLDER", "Fault", "plant"]

FOLDER = os.path.dirname(__file__)
"""It must be in the `PYTHONPATH` of a process that is to have the faults. tests/conftest.py puts it there."""


def plant(**faults):
    listed = {name: Fault(each) if isinstance(each, str) else each for name, each in faults.items()}
    text = json.dumps(listed, sort_keys=True)
    if text != os.environ.get(VARIABLE, "{}"):
        from layer_tests.engine import worker

        os.environ[VARIABLE] = text
        # It keeps models that were compiled with the earlier faults.
        worker.shared.restart()
