"""Conversion of ROS message contents to arrays."""
