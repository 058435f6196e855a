"""Subscriptions, publishers and services on rclpy."""
