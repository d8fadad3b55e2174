"""`Options`, under the name that users import."""

from layer_tests.core.options import Options

__all__ = ["Options"]
