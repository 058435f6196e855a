"""Teleoperation devices and the operator page."""
