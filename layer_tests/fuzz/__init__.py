"""Random programs through the engine, for the defects that only a combination of operations shows."""
