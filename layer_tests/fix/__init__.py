"""From a model that OpenVINO gets wrong to one that it gets right."""

from layer_tests.fix.fixing import fix
from layer_tests.fix.outcome import Action, Fixed, Rewrite, Timing

__all__ = ["Action", "Fixed", "Rewrite", "Timing", "fix"]
