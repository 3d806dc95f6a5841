"""Running a net: cutting it into stages, passes, and keeping its blobs and plans in step."""
