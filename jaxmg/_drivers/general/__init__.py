"""Matrices that need not be Hermitian: their forms, eigenpairs, functions and equations."""
