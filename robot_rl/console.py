"""Progress bars and messages. They go to stderr, so that stdout contains only results."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# With markup off, a path or key that contains brackets is printed literally.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


@contextmanager
def show_progress_bar(title: str, total: int, completed: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that takes the completed count and a short text to show beside the bar."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total, completed=completed, detail="")
        yield lambda count, detail: progress.update(task, completed=count, detail=detail)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress a library's warnings about features that robot_rl does not use. Errors are still logged."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous_level)
