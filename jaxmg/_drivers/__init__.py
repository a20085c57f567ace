"""What each device does in a routine, whichever the backend: its stages, derivative and cost.

A derivative rule differentiates the equation, not the algorithm. Its matrices are in blocks, which
no two devices share, so JAX's own rules for the collectives account for whatever is replicated.
"""
