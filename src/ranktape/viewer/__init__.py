"""The server behind `ranktape view`."""
