"""One module for each ROS node."""
