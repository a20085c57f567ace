"""The sequential work on general matrices, in small windows on the diagonal.

Where there is a CUDA form, it copies the window to the host, and does there what the CPU form does.
"""
