"""One module for each command, which has the module's name.

Each imports the library only when it runs, so that --help is instant.
"""
