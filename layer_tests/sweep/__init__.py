"""PyTorch's own samples of every operator and module, as layer tests. docs/sweep.md describes the sweep."""
