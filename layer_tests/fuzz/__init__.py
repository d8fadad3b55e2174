"""Random programs through the pipeline, for the defects that only a combination of operations shows."""
