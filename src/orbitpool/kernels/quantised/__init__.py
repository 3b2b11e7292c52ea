"""Run a trained network on a CPU with 8-bit matrix products.

A network is written down once as a list of instructions (`builder.py`), which one compiled function then carries out
for one image after another (`interpreter.py`). An image's maps stay in its thread's cache, and its result is the same,
bit for bit, in any batch and with any number of threads.
"""
