"""Describing the CPU and the GPUs, and measuring the most that they can do."""
