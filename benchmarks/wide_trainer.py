"""A trainer at width 320 with Adam, on the built-in engine."""

from pathlib import Path

import numpy as np

from backcheck import impl

model = impl.Decoder(impl.DecoderConfig(width=320, hidden=1280))
impl.load_weights_bin(model, "weights.bin")
step = impl.TrainStep(model, impl.CrossEntropy(), impl.Adam(model.parameters(), lr=1e-4))
tokens = np.arange(1, 17)[None]
Path("cpp_losses.txt").write_text("".join(f"{step(tokens, tokens + 1):.7f}\n" for _ in range(50)))
