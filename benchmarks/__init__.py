"""Timing caffe-py beside its peers: whole nets in `compare`, and all else in `suite`."""
