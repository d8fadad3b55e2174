"""Eager PyTorch, and how far its own rounding moves it. All of this runs in the worker."""
