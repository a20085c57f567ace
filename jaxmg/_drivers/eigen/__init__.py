"""The Hermitian eigenproblems, standard and generalised."""
