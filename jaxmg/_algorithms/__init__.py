"""Distributed algorithms on the collectives of XLA, for any platform and any number of hosts.

Everything here runs per device, inside ``shard_map``. A set of vectors, such as the columns of
a matrix, is stored one vector to a row: what LAPACK calls column-major.
"""
