"""The option --layer-results."""
