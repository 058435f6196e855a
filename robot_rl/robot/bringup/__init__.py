"""Launch planning and the checks of `robot-rl doctor`."""
