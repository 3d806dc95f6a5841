"""Describing the CPU and the GPUs, and measuring their peak compute and bandwidth."""
