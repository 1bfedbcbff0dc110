"""Readers and writers of domain-specific file formats: cameras, motion, meshes and labels."""
