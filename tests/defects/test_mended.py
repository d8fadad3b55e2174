from types import SimpleNamespace

import pytest

from tests.defects import mended


def outcome(got, known):
    try:
        mended.require_defect(SimpleNamespace(status=got), known)
    except AssertionError:
        return "failed"
    except pytest.skip.Exception as skipped:
        return skipped.msg.split()[0]
    return "passed"


@pytest.mark.parametrize(
    ("got", "known", "in_that_release", "in_another"),
    [
        ("crash", "crash", "passed", "passed"),
        ("pass", "crash", "failed", "Mended"),
        ("error", "crash", "failed", "Changed"),
        ("error", "pass", "failed", "failed"),
    ],
)
def test_only_another_release_can_have_mended_a_defect(got, known, in_that_release, in_another, monkeypatch):
    monkeypatch.setattr(mended, "RELEASE", mended.SEEN_WITH)
    assert outcome(got, known) == in_that_release
    monkeypatch.setattr(mended, "RELEASE", "2099.1.0")
    assert outcome(got, known) == in_another
