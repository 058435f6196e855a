"""Tabular methods for small discrete tasks. They do not depend on torch."""
