"""A drop-in for the harness of OpenVINO's own PyTorch layer tests, which is called upstream here.

`base` is what a test file sees, `runner` is the test's side of one `_test`, and `job` is the worker's.
"""
