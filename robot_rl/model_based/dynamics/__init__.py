"""The learned dynamics model: ensemble, training and use as a simulator."""
