"""Turning the commands' JSON reports into terminal text, Markdown, CSV, HTML and traces."""
