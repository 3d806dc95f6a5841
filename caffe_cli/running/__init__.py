"""What is behind `run`: files in, through a net, and arrays, classes and boxes out."""
