"""How each framework and instrumentor writes its spans."""
