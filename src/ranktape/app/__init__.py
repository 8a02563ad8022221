"""What the commands do, where that joins recording, importing, analysis and rendering."""
