"""Prints reports in nsys's formats. DuckDB makes each line, since a trace has millions."""
