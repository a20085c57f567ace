"""The sequential work on general matrices, in small windows on the diagonal.

The CUDA forms copy a window to the host, and do there what the CPU forms do.
"""
