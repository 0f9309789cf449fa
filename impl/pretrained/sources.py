"""Where a model's files are: in a folder, or on the Hugging Face Hub."""

import difflib
import re
from pathlib import Path

from backcheck.common.errors import InputError
from backcheck.impl.extras import import_extra

HUB_PREFIX = "hf://"
OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
FAMILIES = re.compile("gpt|llama|smollm", re.IGNORECASE)
FILE_SUFFIXES = {".safetensors", ".ckpt", ".bin", ".pt", ".st"}


def hub_name(source: str | Path) -> str | None:
    """The "owner/name" that `source` means on the Hub, or None if it is a path.

    A mistyped path can have that form too, and must not leave the machine. So without the prefix
    hf://, the name must be that of a family that we load, and resemble no path here.
    """
    text, path = str(source), Path(source)
    if text.startswith(HUB_PREFIX):
        return text.removeprefix(HUB_PREFIX)
    if not OWNER_AND_NAME.fullmatch(text) or path.parent.exists() or path.suffix in FILE_SUFFIXES:
        return None
    folders_with_that_name = [found.parent.name for found in Path().glob(f"*/{path.name}")]
    if similar := difflib.get_close_matches(path.parent.name, folders_with_that_name, n=1):
        raise InputError(f"{text}: no such file or folder; did you mean {similar[0]}/{path.name}?")
    if not FAMILIES.search(path.name):
        raise InputError(
            f"{text}: no such file or folder; for a model on the Hugging Face Hub, "
            f"write {HUB_PREFIX}{text}"
        )
    return text


def locate(source: str | Path, filename: str) -> Path:
    """One file of the model, downloaded if need be."""
    if (name := hub_name(source)) is not None:
        return _download(name, filename)
    if not Path(source).is_dir():
        raise InputError(f"{source}: no such folder")
    if not (path := Path(source, filename)).is_file():
        raise InputError(f"{source}: no {filename}; expected a Hugging Face model's folder")
    return path


def _download(name: str, filename: str) -> Path:
    hub = import_extra("huggingface_hub", f"downloading {name}")
    try:
        return Path(hub.hf_hub_download(name, filename))
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name}: not a file or folder, and its {filename} "
            f"could not be fetched from the Hugging Face Hub ({reason})"
        ) from None
