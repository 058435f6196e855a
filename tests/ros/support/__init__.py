"""Test doubles and helpers for the ROS tests, on plain rclpy."""
