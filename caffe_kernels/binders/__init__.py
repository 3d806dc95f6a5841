"""Which jobs make up each op, forward and backward, on either device."""
