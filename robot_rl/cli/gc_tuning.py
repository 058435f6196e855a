"""Garbage collector settings for processes that import torch.

torch and its ONNX exporter allocate about a million long-lived objects. Scanning those during import, and
again at exit, would take a third of a short command's run time.
"""

import atexit
import gc


def raise_gc_threshold() -> None:
    """Make collections rarer. Each pause is longer, so do not call this in a real-time process."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
