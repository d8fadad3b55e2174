import pytest


@pytest.fixture(scope="session")
def _imported():
    """pytester forgets what is imported during a test, and torch cannot be imported twice."""
    import layer_tests.check.checking
    import layer_tests.plugin.verdict
    import layer_tests.results.results_file  # noqa: F401


@pytest.fixture
def run_pytest(_imported, pytester, monkeypatch):
    """In this process, whose torch and worker are warm."""
    for name in ("TEST_DEVICE", "TEST_PRECISION"):
        monkeypatch.delenv(name, raising=False)
    pytester.syspathinsert()
    # That plugin ends each run with several collections of garbage, which take seconds once torch is loaded.
    fixed = ("-p", "layer_tests.plugin", "-p", "no:unraisableexception", "--import-mode=importlib")
    return lambda *arguments: pytester.runpytest(*arguments, *fixed)
