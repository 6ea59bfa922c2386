"""Where boxes come from, and which of them enter the graph."""
