"""The options and markers of OpenVINO's own test files."""
