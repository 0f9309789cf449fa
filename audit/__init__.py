"""The known bugs: what each is, which checks cover it, and how it is put back into the engine."""

from audit.beyond import BEYOND
from audit.items import ITEMS

__all__ = ["BEYOND", "ITEMS"]
