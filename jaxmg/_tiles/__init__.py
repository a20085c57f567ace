"""Helpers for the tile size."""
