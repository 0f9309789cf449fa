"""The libraries of the `bpe` extra, which only BPE and pretrained models need."""

import importlib
from types import ModuleType

from backcheck.common.errors import InputError

# tokenizers 1 cannot train, and has another API. It brings huggingface_hub with it.
INSTALL = 'pip install "tokenizers<1"'


def import_extra(package: str, feature: str) -> ModuleType:
    try:
        module = importlib.import_module(package)
    except ImportError:
        raise InputError(f"{feature} needs the {package} package: {INSTALL}") from None
    if package == "tokenizers" and not module.__version__.startswith("0."):
        raise InputError(f"{feature} cannot use tokenizers {module.__version__}: {INSTALL}")
    return module
