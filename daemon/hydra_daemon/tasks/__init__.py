"""Tasks: the graph, the pure scheduler, and the driver that carries out its decisions."""
