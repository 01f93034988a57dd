"""The configuration, data and per-level arrays that the grower and the splitters share."""
