"""Functions of a Hermitian matrix, and the divided differences that their derivatives need."""
