"""A module's calls and outputs as plain data, and other inputs that are made from an example."""
