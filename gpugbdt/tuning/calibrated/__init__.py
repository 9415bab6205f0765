"""Fits in stages, which calibrate on held-out rows: intervals, distributions and survival curves."""
