"""Figures from the frames, which decide nothing by themselves."""
