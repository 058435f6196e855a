"""Importers that need a robot description or a simulator: ROS bags, photos and state replay."""
