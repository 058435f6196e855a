"""Buffering, time synchronisation and monitoring of sensor topics."""
