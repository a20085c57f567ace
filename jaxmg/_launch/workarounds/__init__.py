"""Work-arounds for the ways in which XLA deadlocks or aborts on several CPU devices."""
