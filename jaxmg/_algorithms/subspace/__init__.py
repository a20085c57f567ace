"""A few eigenpairs or singular triplets, from products of the matrix with blocks of vectors.

A *block* is an array with a vector in each row, of which each device has some of the entries. The
operator is applied to a *strip* of its vectors at a time, and only that strip is ever gathered.
"""
