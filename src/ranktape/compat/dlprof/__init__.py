"""DLProf's reports, with its columns. docs/dlprof.md has the definitions."""
