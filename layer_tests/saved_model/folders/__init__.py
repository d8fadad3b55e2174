"""The folders that optimum-intel writes. Each IR is checked against its part of the model, and then all together."""
