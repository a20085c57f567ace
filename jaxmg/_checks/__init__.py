"""Screens the inputs and verifies the results, by fingerprints that take O(N^2) work."""
