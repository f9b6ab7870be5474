"""The progress bar of runs and sweeps."""

import sys
import warnings
from typing import Any


def progress_bar(progress: bool | None, **options: Any) -> Any:
    """Shown on a terminal or in a notebook, unless `progress` says otherwise."""
    with warnings.catch_warnings(action="ignore"):  # without ipywidgets it warns, and rightly uses text
        from tqdm.auto import tqdm

    shown = (sys.stderr.isatty() or "ipykernel" in sys.modules) if progress is None else progress
    return tqdm(disable=not shown, dynamic_ncols=True, **options)
