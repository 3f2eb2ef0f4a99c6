"""Reports made of blocks, and the renderers that draw them. Nothing here computes a statistic."""
