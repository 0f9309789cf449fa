"""How far training is, on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Self

SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, first: int, steps: int) -> None:
        from tqdm import tqdm

        self._first, self._steps = first, steps
        self._started = self._last_line = time.monotonic()
        self._bar = tqdm(
            total=steps, initial=first, unit="step", leave=False, dynamic_ncols=True, disable=None
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def advance(self, step: int, loss: float) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            self._bar.update()
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self.report(step, {"loss": loss})

    def report(self, step: int, figures: dict[str, float]) -> None:
        """Write a line that stays."""
        self._last_line = time.monotonic()
        left = (self._last_line - self._started) / (step - self._first) * (self._steps - step)
        columns = [
            f"step {step:>{len(str(self._steps))}}/{self._steps}",
            *(f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures.items()),
            f"{self._bar.format_interval(left)} left",
        ]
        self._bar.write("  ".join(columns), file=sys.stderr)
