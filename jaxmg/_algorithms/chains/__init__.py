"""Systems in which each unknown meets only its neighbours: tridiagonal ones and recurrences."""
