"""Everything that decides the outcome of a run, with its defaults and limits."""

from dataclasses import dataclass, field, fields
from typing import Any

from backcheck.common.errors import InputError

DEFAULT_EPOCHS = {"mlp": 30, "cnn": 8}
MAX_STEP_BYTES = 2**35


def _between(low: float, high: float, default: float | None) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _one_of(*choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


def option_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = _between(0, 2**63, default=0)

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, value = option_name(setting.name), getattr(self, setting.name)
            if choices := setting.metadata.get("choices"):
                if value not in choices:
                    raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}")
            else:
                low, high = setting.metadata["range"]
                if not low <= value <= high:
                    raise InputError(f"{name} must be from {low:,} to {high:,}, not {value}")


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    model: str = _one_of("mlp", "cnn")
    epochs: int = _between(1, 10**5, default=None)  # DEFAULT_EPOCHS, by model
    batch_size: int = _between(1, 10**5, default=64)
    lr: float = _between(1e-30, 1e30, default=3e-3)
    weight_decay: float = _between(0, 10, default=0.05)
    shift: int = _between(0, 100, default=1)

    def __post_init__(self) -> None:
        if self.epochs is None:
            object.__setattr__(self, "epochs", DEFAULT_EPOCHS.get(self.model))
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    tokenizer: str = _one_of("char", "bpe")
    vocab: int = _between(256, 2**18, default=1024)
    layers: int = _between(1, 100, default=4)
    width: int = _between(1, 2**13, default=128)
    heads: int = _between(1, 2**8, default=4)
    context: int = _between(1, 2**13, default=64)
    dropout: float = _between(0, 0.9, default=0.0)
    steps: int = _between(1, 10**9, default=2000)
    batch_size: int = _between(1, 10**5, default=12)
    lr: float = _between(1e-30, 1e30, default=4e-3)
    weight_decay: float = _between(0, 10, default=0.1)
    save_every: int = _between(1, 10**9, default=200)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenizer == "char" and self.vocab != TextSettings.vocab:
            raise InputError("--vocab needs --tokenizer bpe")
        if self.width % self.heads:
            raise InputError(f"--width {self.width} is not a multiple of --heads {self.heads}")

    def require_fit(self, vocab: int) -> None:
        """Refuse sizes that would exhaust memory slowly. The estimate is a low one."""
        weights = 12 * self.layers * self.width**2 + 2 * vocab * self.width
        per_token = self.layers * (16 * self.width + self.heads * self.context // 2) + 2 * vocab
        # Four bytes each; a weight comes with its gradient and Adam's two moments.
        size = 4 * (4 * weights + self.batch_size * self.context * per_token)
        if size > MAX_STEP_BYTES:
            raise InputError(
                f"one step would take {size / 2**30:,.0f} GiB, over the limit of "
                f"{MAX_STEP_BYTES // 2**30}; lower --layers, --width, --context or --batch-size"
            )
