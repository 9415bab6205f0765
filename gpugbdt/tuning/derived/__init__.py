"""Chooses derived columns from the residuals of a quick pilot fit."""
