"""`fix` for a saved model: put back what is wrong in it, and as little of what compression took as the budget needs."""

from layer_tests.fix.restoring.restoration import restored

__all__ = ["restored"]
