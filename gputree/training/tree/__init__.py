"""Level-wise tree growth, from device selection to the fitted `Tree`. Start with `grower`."""
