"""Layers that bring data into a net or take it out."""
