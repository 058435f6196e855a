"""The simulator that a robomimic file describes."""
