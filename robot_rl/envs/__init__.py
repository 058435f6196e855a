"""Simulated tasks behind the Environment protocol, and their scripted policies. Nothing imports torch."""
