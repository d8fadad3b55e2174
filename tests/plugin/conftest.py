import pytest


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    """In this process, whose torch and worker are warm."""
    import layer_tests.pipeline
    import layer_tests.plugin.verdict
    import layer_tests.reports.results_file  # noqa: F401

    for name in ("TEST_DEVICE", "TEST_PRECISION"):
        monkeypatch.delenv(name, raising=False)
    pytester.syspathinsert()
    return lambda *arguments: pytester.runpytest(*arguments, "-p", "layer_tests.plugin", "--import-mode=importlib")
