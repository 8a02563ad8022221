"""nsys's flags for `profile`, `launch`, `start` and `env`: their grammar, values and meaning."""
