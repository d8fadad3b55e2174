"""`check_kernel`: a user's kernel as a back end of the engine, with cases that are made from one example."""
