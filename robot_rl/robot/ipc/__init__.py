"""Messages between the nodes of one robot."""
