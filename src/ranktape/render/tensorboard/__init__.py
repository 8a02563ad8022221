"""Event files that stock TensorBoard shows, with no plugin."""
