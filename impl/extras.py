"""Libraries that only an optional feature needs."""

import importlib
from types import ModuleType

from backcheck.common.errors import InputError


def import_extra(package: str, feature: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(f"{feature} needs the {package} package: pip install {package}") from None
