"""--input: reading images and arrays from files as the values of a net's inputs."""
