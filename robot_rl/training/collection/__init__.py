"""Sources of online episodes: in-process simulators and a robot over ROS."""
