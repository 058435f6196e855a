"""Hyperparameter sweeps on Ray."""
