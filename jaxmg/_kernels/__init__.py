"""Kernels: work on windows of one device's arrays. They know no layout and no communication.

Each is written in ``lax``, which any platform runs. The handlers of its name in ``csrc`` are its
CPU form and, if it is hot, its CUDA form. ``lax`` has no window of traced size, so its forms loop
over large blocks of a fixed size, and are told the most columns that a panel can have: ``width``.

Arrays hold a column to a row, which is what LAPACK calls column-major.
"""
