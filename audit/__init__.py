"""The known bugs: what each is, which checks cover it, and how it is put back into the engine."""

from backcheck.audit.beyond import BEYOND
from backcheck.audit.items import ITEMS

__all__ = ["BEYOND", "ITEMS"]
