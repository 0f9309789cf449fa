"""One test for each known bug: the engine passes its checks, which catch the bug put back."""

import pytest

from backcheck.audit import BEYOND, ITEMS
from backcheck.audit.run import audit_one


def require_fixed_and_caught(bug):
    outcome = audit_one(bug, seed=0)
    assert outcome.verdict == "pass", outcome.detail
    assert outcome.caught, outcome.where
    if bug.kind == "numerical" or bug.cause:
        assert bug.cause in outcome.cause


@pytest.mark.parametrize("item", ITEMS, ids=lambda item: f"issue_{item.key:02}")
def test_item(item):
    require_fixed_and_caught(item)


@pytest.mark.parametrize("bug", BEYOND, ids=lambda bug: bug.key)
def test_beyond_the_audit(bug):
    require_fixed_and_caught(bug)
