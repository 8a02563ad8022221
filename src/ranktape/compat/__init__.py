"""The reports and files of the tools that ranktape replaces: nsys and DLProf."""
