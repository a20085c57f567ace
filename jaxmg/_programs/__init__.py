"""Distributes programs that were written for JAX, or for the other package named jaxmg."""
