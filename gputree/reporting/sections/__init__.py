"""The statistics and charts of each section of the report."""
