"""From a model that a device gets wrong to the operations that cause it."""

from layer_tests.locate.findings import Culprit, Findings, Kind, Layer, LayerLoss, Operation, Profile, Ranking
from layer_tests.locate.search import locate

__all__ = ["Culprit", "Findings", "Kind", "Layer", "LayerLoss", "Operation", "Profile", "Ranking", "locate"]
