"""Runs a net: divides it into stages, runs forward and backward passes, and keeps its blobs and plans consistent."""
