"""The one graph type. `locate`, `fix` and `fuzz` read, cut, run, rewrite and print it with the modules here."""

from layer_tests.graph.graph import ANY_TENSOR, START, Body, Graph, Node, Ref, ScriptConstant, Step, Tap, family, refs

__all__ = ["ANY_TENSOR", "START", "Body", "Graph", "Node", "Ref", "ScriptConstant", "Step", "Tap", "family", "refs"]
