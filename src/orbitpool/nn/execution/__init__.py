"""How the modules are run fast: chunks, fused kernels and memory layouts. Nothing here changes a result."""
