"""DLProf's reports, with its columns. docs/from-nsys.md has the definitions."""
