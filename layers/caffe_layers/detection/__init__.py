"""The layers of object detectors: SSD, the R-CNN family and YOLO."""
