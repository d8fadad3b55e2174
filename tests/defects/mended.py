"""Only the tests in this folder rest on real defects of OpenVINO. All others plant theirs; see tests/planted."""

import importlib.metadata

import pytest

from examples.defects.case import SEEN_WITH

RELEASE = importlib.metadata.version("openvino")
MENDED, CHANGED = f"Mended in OpenVINO {RELEASE}", f"Changed in OpenVINO {RELEASE}"


def require_defect(result, status):
    """In the release that it was seen with, the defect must show. In any other, the summary says if it is gone."""
    if result.status != status and RELEASE != SEEN_WITH and status != "pass":
        pytest.skip(f"{MENDED if result.status == 'pass' else CHANGED}: {status} is now {result.status}")
    assert result.status == status, str(result)
