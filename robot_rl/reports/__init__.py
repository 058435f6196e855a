"""Plots, videos, the HTML report and the dataset viewer."""
