"""How a cause says that it is one of the 23 audit items."""


def audit_item(number: int) -> str:
    """The words that end such a cause."""
    return f" (audit item {number})"
