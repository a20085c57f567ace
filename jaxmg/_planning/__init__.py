"""Decides a call before it is traced, with the help of models of its time and memory."""
