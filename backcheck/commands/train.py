"""`backcheck train`: train an image classifier or a language model with the NumPy engine."""

import argparse
from typing import Any

from backcheck.commands import options

IMAGE_EXAMPLES = """\
  backcheck train mnist --data mnist/ --out mlp.safetensors
  backcheck train mnist --data mnist/ --model cnn --out cnn.safetensors --json cnn.json
  backcheck train mnist --data digits.csv --out digits.safetensors --epochs 5
"""
TEXT_EXAMPLES = """\
  backcheck train text --data plays.txt --out plays.safetensors
  backcheck train text --data plays.txt --out plays.safetensors --resume
  backcheck train text --data plays.txt --out bpe.safetensors --tokenizer bpe --vocab 2048
"""

# Each setting's type and help. Its default and limits are those of impl.training.settings.
IMAGE_SETTINGS = {
    "model": (str, "mlp or cnn (default: mlp)"),
    "epochs": (int, "passes over the training images (default: 30 for mlp, 8 for cnn)"),
    "batch_size": (int, "images in a step (default: 64)"),
    "lr": (float, "peak learning rate (default: 0.003)"),
    "weight_decay": (float, "AdamW's weight decay (default: 0.05)"),
    "shift": (int, "move training images at random by up to this many pixels (default: 1)"),
    "seed": (int, "of the weights, the validation split and the batches (default: 0)"),
}
TEXT_SETTINGS = {
    "tokenizer": (str, "char or bpe (default: char)"),
    "vocab": (int, "tokens that bpe may learn (default: 1024)"),
    "layers": (int, "transformer blocks (default: 4)"),
    "width": (int, "features of a token (default: 128)"),
    "heads": (int, "attention heads (default: 4)"),
    "context": (int, "tokens that the model sees at once (default: 64)"),
    "dropout": (float, "dropout probability (default: 0.0)"),
    "steps": (int, "updates in all (default: 2000)"),
    "batch_size": (int, "sequences in a step (default: 12)"),
    "lr": (float, "peak learning rate (default: 0.004)"),
    "weight_decay": (float, "AdamW's weight decay (default: 0.1)"),
    "save_every": (int, "validate and save after this many steps (default: 200)"),
    "seed": (int, "of the weights and the batches (default: 0)"),
}


def register(commands: Any) -> None:
    summary = "train an image classifier or a language model; Ctrl-C saves"
    parser = options.add_command(commands, "train", summary, IMAGE_EXAMPLES + TEXT_EXAMPLES)
    parser.set_defaults(run=run)
    tasks = parser.add_subparsers(title="tasks", dest="task", required=True)
    for name, about, data, examples, settings in (
        (
            "mnist",
            "an MLP or a CNN, on MNIST or other gray images",
            "a folder of IDX or CSV files, or one CSV file",
            IMAGE_EXAMPLES,
            IMAGE_SETTINGS,
        ),
        (
            "text",
            "a transformer decoder, on a text",
            "a UTF-8 text file; its last tenth is held out",
            TEXT_EXAMPLES,
            TEXT_SETTINGS,
        ),
    ):
        task = options.add_command(tasks, name, f"train {about}", examples)
        task.add_argument("--data", required=True, metavar="PATH", help=data)
        task.add_argument(
            "--out",
            required=True,
            metavar="FILE",
            help="the checkpoint; the curves are plotted to FILE.curves.png",
        )
        task.add_argument("--json", metavar="FILE", help="write the result and the curves here")
        existing = task.add_mutually_exclusive_group()
        existing.add_argument(
            "--resume", action="store_true", help="continue the run in --out, with its settings"
        )
        existing.add_argument("--overwrite", action="store_true", help="replace an existing --out")
        group = task.add_argument_group("settings")
        for setting, (kind, text) in settings.items():
            metavar = {int: "N", float: "X", str: "NAME"}[kind]
            group.add_argument(
                f"--{setting.replace('_', '-')}", type=kind, metavar=metavar, help=text
            )


def run(args: argparse.Namespace) -> int:
    from backcheck.impl.training import Run, summary, train_images, train_text

    train, settings = (
        (train_images, IMAGE_SETTINGS) if args.task == "mnist" else (train_text, TEXT_SETTINGS)
    )
    given = {name: value for name in settings if (value := getattr(args, name)) is not None}
    print(summary(train(args.data, Run(args.out, args.json, args.resume, args.overwrite), **given)))
    return 0
