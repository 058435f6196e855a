"""The robot-side logic of the ROS nodes, independent of rclpy."""
