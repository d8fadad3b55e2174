"""Many cases in one run: their order, shards, processes and machines, resuming, and progress.

`definition` has what a feature fills in, and `session.run` runs that. The pytest plugin shares `ledger` and `recorder`.
"""
