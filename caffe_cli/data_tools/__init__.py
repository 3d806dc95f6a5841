"""The commands `convert-imageset`, `compute-image-mean` and `upgrade`."""
