"""The `reangle` command."""
