"""Caffe's file formats: the schema, and reading, upgrading and writing nets and weights."""
