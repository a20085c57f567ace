"""General matrices: balancing, the Hessenberg and the Schur form, and what follows from those.

Their steps work on a few consecutive columns at any offset. So a matrix is *interleaved* here:
device p of P holds the whole columns p, p + P, p + 2 P and so on, and has its share of every step.
"""
