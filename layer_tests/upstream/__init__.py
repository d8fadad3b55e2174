"""A drop-in for the harness of OpenVINO's own PyTorch layer tests, which is called upstream here.

`base` is what a test file sees. `arguments` turns a call of `_test` into a capture and criteria, and `runner` runs
the job.
"""
