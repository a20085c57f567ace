"""How a matrix is shared among devices, and moving it from one layout to another."""
