"""The files of a run and the identity of its ranks, which writers and readers share."""
