"""What any part may need and what knows nothing of checks: names, temporary folders, shells, torch's private APIs."""
