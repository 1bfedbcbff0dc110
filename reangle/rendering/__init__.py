"""A software renderer: rasterisation, shading and ground-truth labels."""
