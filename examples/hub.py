"""Where the examples find published weights."""

import argparse
from pathlib import Path


def add_model_option(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--model", default=default, metavar="NAME_OR_DIR",
        help=f"a model on the Hugging Face Hub, or a folder with its files (default: {default})",
    )  # fmt: skip


def model_file(source: str, name: str) -> Path:
    """One file of a model: in the folder `source`, or else fetched from the Hub's model of that name, and cached."""
    if Path(source).is_dir():
        return Path(source, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, name))
