"""The policy node without ROS. episode_runner.py is the entry point, and composes the other modules."""
