"""The pages: the report as one file, and the timeline with its server."""
