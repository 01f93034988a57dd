"""Export of a fitted tree as text, JSON, Python, SQL or a plot. `formats` is the entry point."""
