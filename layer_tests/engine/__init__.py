"""The one way from a module to a result. Everything above this package only builds jobs and reads results."""
