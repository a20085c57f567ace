"""A few eigenpairs or singular triplets, by iteration, and their derivatives.

A derivative has two stages. The wanted *subspace* moves by a solve in the discarded space, and the
matrix within it by a projection. That small matrix then takes the rule of the dense routine.
"""
