import pytest

from layer_tests.upstream import reporting


class Recording(reporting.Reporter):
    def __init__(self):
        self.results, self.suspects, self.notices = [], [], []

    def settle(self, result):
        self.record(result)
        super().settle(result)

    def record(self, result):
        self.results.append(result)

    def suspect(self, text):
        self.suspects.append(text)

    def notice(self, text):
        self.notices.append(text)


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for variable in (reporting.MODE_VARIABLE, "TEST_DEVICE", "TEST_PRECISION"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def seen(monkeypatch):
    """What `_test` reports, kept out of this run's own summary."""
    monkeypatch.setattr(reporting, "current", Recording())
    return reporting.current


@pytest.fixture
def layer_test(seen):
    """`layer_test(model, *inputs, kind=None, harness=None, **options)` calls `_test` as a test's method would."""
    from pytorch_layer_test_class import PytorchLayerTest

    def layer_test(model, *inputs, kind=None, harness=None, device="CPU", precision="FP32", **options):
        harness = harness or PytorchLayerTest()
        harness._prepare_input = lambda: inputs
        harness._test(model, kind, device, precision, 11, **options)
        return seen.results[-1]

    return layer_test


@pytest.fixture
def converting_instead():
    """A harness that gives OpenVINO another module than the reference, as a defective converter would."""
    from pytorch_layer_test_class import PytorchLayerTest

    class Spoiled(PytorchLayerTest):
        def __init__(self, wrong):
            self.wrong = wrong

        def convert_directly_via_frontend(self, model, *rest):
            scripted, _ = super().convert_directly_via_frontend(model, *rest)
            return scripted, super().convert_directly_via_frontend(self.wrong, *rest)[1]

    return Spoiled
