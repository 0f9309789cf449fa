"""`backcheck sample`: generate text from a language model."""

import argparse
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck sample plays.safetensors --prompt "ROMEO:"
  backcheck sample plays.safetensors --tokens 1000 --temperature 0.8 --top-p 0.95 --seed 1
  backcheck sample distilbert/distilgpt2 --prompt "The sea is" --temperature 0
  backcheck sample HuggingFaceTB/SmolLM2-135M-Instruct --prompt "The sea is" --tokens 40"""


def register(commands: Any) -> None:
    summary = "generate text from a language model"
    parser = options.add_command(commands, "sample", summary, EXAMPLES)
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "checkpoint",
        metavar="CHECKPOINT",
        help="from `train text`, a weights.bin, or a GPT-2 or Llama model: its folder, "
        "or hf://owner/name on the Hugging Face Hub",
    )
    add("--prompt", default="", metavar="TEXT", help="the text to continue (default: none)")
    add("--tokens", type=int, default=200, metavar="N", help="how many to draw (default: 200)")
    add("--temperature", type=float, default=1.0, metavar="X", help="0 is greedy (default: 1)")
    add("--top-k", type=int, metavar="N", help="draw from the N likeliest tokens only")
    add("--top-p", type=float, metavar="X", help="draw from the likeliest that add up to X only")
    add("--seed", type=int, metavar="N", help="for the same text every time (default: a new one)")


def run(args: argparse.Namespace) -> int:
    from backcheck.common.terminal import plain
    from backcheck.impl.training import load_language_model

    pieces = load_language_model(args.checkpoint).sample(
        args.prompt,
        args.tokens,
        temperature=args.temperature,
        top_k=args.top_k,
        top_p=args.top_p,
        seed=args.seed,
    )
    print(plain(args.prompt, keep="\n\t"), end="")
    for piece in pieces:
        print(plain(piece, keep="\n\t"), end="", flush=True)
    print()
    return 0
