"""Checking the gradients of a user's Python layer, whose precision, domain and state are all unknown."""
