"""A simulator behind the topics of a robot driver."""
