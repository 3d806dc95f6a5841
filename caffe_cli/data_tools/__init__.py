"""What is behind `convert-imageset`, `compute-image-mean` and `upgrade`."""
