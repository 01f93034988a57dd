"""The `Device` protocol, and its implementations for the CPU and for CUDA."""
