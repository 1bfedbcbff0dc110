"""Complete view-synthesis methods, as plain PyTorch models."""
