"""Split-finding strategies. `base` defines the interface, and `factory` selects among them."""
