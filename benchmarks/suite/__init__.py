"""All that `compare.py` does not time: single layers, data, files, reshaping, public nets and scaling."""
