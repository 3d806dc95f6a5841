"""Layers that rescale values by their neighbours or by statistics."""
