"""What each device does in a routine, whichever the backend: screening, status and derivatives.

A derivative rule differentiates the equation, not the algorithm. It works on blocks of rows, which
no two devices share, so JAX's own rules for the collectives account for whatever is replicated.
"""
