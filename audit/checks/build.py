"""Item 22."""

from backcheck.audit.rulings import Ruling
from backcheck.audit.subject import Subject


def build_is_portable(_: Subject) -> Ruling:
    return Ruling("unchecked", "an engine's build files cannot be seen through its adapter")
