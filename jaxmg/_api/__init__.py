"""The public functions and classes, with a module for each family."""
