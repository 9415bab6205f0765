"""Columns that are computed from the input's: their program, their tables and their names."""
