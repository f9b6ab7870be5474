"""What the commands print and write."""

import io
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from ac_jax.errors import ConfigError
from ac_jax.storage import files


def check_picture_name(path: str) -> None:
    """Refuse a name that gives no format."""
    if Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ConfigError(f"{path}: a figure's name ends in .png, .pdf or .svg")


def write_figure(path: str, figure: Any) -> None:
    """In the format that the name gives."""
    content = io.BytesIO()
    figure.savefig(content, format=Path(path).suffix[1:].lower(), dpi=200)
    files.write(path, content.getvalue())


def say(options: Namespace, facts: dict[str, Any], text: str) -> None:
    """The text, or the facts as JSON. That has no NaN or infinity, so those become null."""
    print(json.dumps(json.loads(json.dumps(facts), parse_constant=lambda _: None)) if options.json else text)
