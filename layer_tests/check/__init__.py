"""`check`: options in, jobs to the engine, a report out."""
