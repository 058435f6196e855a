"""Thin ROS 2 shells around robot_rl.robot. Start one with `ros2 run robot_rl node NAME`."""
