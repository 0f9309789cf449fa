"""One test for each known bug: the engine passes its checks, which catch the bug put back."""

import pytest

from backcheck.audit import BEYOND, ITEMS
from backcheck.audit.run import LISTED_ONLY, examine_bug, examine_own_item
from backcheck.audit.subject import Subject
from backcheck.conformance.engines.builtin import BuiltinEngine

NOT_PUT_BACK = (8, 22)


@pytest.fixture(scope="module")
def subject():
    return Subject(BuiltinEngine(), LISTED_ONLY, seed=0)


@pytest.mark.parametrize("item", ITEMS, ids=lambda item: f"issue_{item.number:02}")
def test_item(item, subject):
    outcome = examine_own_item(item, subject)
    assert outcome.ruling.verdict == "pass", outcome.ruling.detail
    expected = None if item.number in NOT_PUT_BACK else True
    assert outcome.catch.caught is expected, outcome.catch.where


@pytest.mark.parametrize("bug", BEYOND, ids=lambda bug: bug.key)
def test_beyond_the_audit(bug):
    outcome = examine_bug(bug, seed=0)
    assert outcome.ruling.verdict == "pass", outcome.ruling.detail
    assert outcome.catch.caught, outcome.catch.where
    if bug.kind == "numerical" or bug.cause:
        assert bug.cause in outcome.catch.cause
