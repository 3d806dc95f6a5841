"""What `time` measures, and how."""
