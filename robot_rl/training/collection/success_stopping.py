"""Whether a run's success classifier ends episodes.

A human operator stops when the task is done. Such demos never show how to stay in a success state, so a
policy that continues is out of distribution. Demos that stay successful until a time limit do show it. There,
maintaining success may be the task, and ending early could only add false positives.
"""

from collections.abc import Sequence
from statistics import median

from robot_datasets import Dataset, Mark

CONFIRMATION_SECONDS = 0.25
MIN_CONFIRMATION_STEPS = 2
MAX_TAIL_SECONDS = 1.0  # a demo's tail runs from its first success frame to its end
MAX_TAIL_FRAMES = 10  # a further limit for demos of equal length, which a time limit may have ended


def choose_stop_after_success(datasets: Sequence[Dataset], rate_hz: float) -> int | None:
    """Return the default of `stop_after_success`: a step count if demos end soon after success, else None."""
    demo_lengths = set()
    tail_lengths = []
    for dataset in datasets:
        for episode in dataset.episodes(lazily=True):
            is_success = episode.marks == Mark.YES
            if is_success.any() and episode.demonstrated.any():
                demo_lengths.add(len(episode))
                tail_lengths.append(len(is_success) - int(is_success.argmax()))
    max_tail_length = MAX_TAIL_SECONDS * rate_hz
    if len(demo_lengths) == 1:
        max_tail_length = min(max_tail_length, MAX_TAIL_FRAMES)
    if not tail_lengths or median(tail_lengths) > max_tail_length:
        return None
    return max(MIN_CONFIRMATION_STEPS, round(CONFIRMATION_SECONDS * rate_hz))
