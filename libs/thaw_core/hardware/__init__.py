"""CUDA devices, and faster CPU kernels."""
