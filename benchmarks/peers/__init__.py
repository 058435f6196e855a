"""Programs that time other libraries. They run in separate virtual environments, without robot_rl."""
