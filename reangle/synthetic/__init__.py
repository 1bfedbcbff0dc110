"""Scene synthesis: assets, people, rooms, cameras and their labelled renders."""
