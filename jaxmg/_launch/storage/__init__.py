"""Reads and writes each device's block of a matrix, through slices of the user's object."""
