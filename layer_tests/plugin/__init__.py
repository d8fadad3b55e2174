"""The pytest plugin. It loads in every pytest run, so it imports torch and OpenVINO only once a layer test runs."""

pytest_plugins = [
    "layer_tests.plugin.settings",
    "layer_tests.plugin.fixtures",
    "layer_tests.plugin.kernels",
    "layer_tests.plugin.summary",
    "layer_tests.plugin.results",
    "layer_tests.plugin.sweep",
    "layer_tests.plugin.upstream",
]
