"""Layers that move, copy or select elements."""
