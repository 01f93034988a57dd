"""Building blocks of all kernels: memory layout, fixed point, sorting and device primitives."""
