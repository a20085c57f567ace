"""Products, solves, swaps, reflectors and norms of distributed matrices. None redistributes one.

On a grid of one row each device has whole columns, and a step is often one kernel in place. On any
other, the same step has an exchange in its middle.
"""
