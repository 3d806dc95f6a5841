"""The convolutions that cuDNN runs."""
