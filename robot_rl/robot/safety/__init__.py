"""The safety node's logic. docs/concepts/safety.md states its invariant, its states and its fault codes."""
