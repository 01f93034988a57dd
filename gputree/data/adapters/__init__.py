"""Readers for the containers of each library: NumPy, SciPy, pandas, Polars, Arrow, CuPy, cuDF."""
