"""Protobuf's text format, Caffe's older syntaxes, and explaining what a definition gets wrong."""
