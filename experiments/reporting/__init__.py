"""Comparisons of runs: tables, and the dashboard as a server or as one file."""
