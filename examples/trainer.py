"""A whole training program on the built-in engine: backcheck trainer "python examples/trainer.py"

It does what `backcheck trainer` expects by default, and writes both of the optional files.
"""

from pathlib import Path

import numpy as np

from backcheck import impl

model, shadow = impl.Decoder(), impl.Decoder()
impl.load_weights_bin(model, "weights.bin")
step = impl.TrainStep(model, impl.CrossEntropy(), impl.SGD(model.parameters(), lr=0.01))
tokens = np.arange(1, 17)[None]

losses = [step(tokens, tokens + 1)]
shadow.load_state_dict({name: p.grad for name, p in model.named_parameters().items()})
impl.save_weights_bin(shadow, "grads.bin")
losses += [step(tokens, tokens + 1) for _ in range(49)]

impl.save_weights_bin(model, "final_weights.bin")
Path("cpp_losses.txt").write_text("".join(f"{loss:.7f}\n" for loss in losses))
