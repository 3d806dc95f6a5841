"""What `test-layer` checks, and how."""
