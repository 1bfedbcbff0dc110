"""LightningModules: each method's networks, losses and optimiser."""
