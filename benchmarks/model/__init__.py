"""A model of the time that the CUDA path takes on H100s. time_model.py is its command."""
