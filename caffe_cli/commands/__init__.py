"""One module per command, named after it. Each imports the library only when it runs, so that --help is instant."""
