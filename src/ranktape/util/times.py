"""The one infinity of times in nanoseconds."""

# Later than any event, and `-NEVER` is earlier. In arrays it stands for an end that is null.
# It is half of what 64 bits hold, so a time can be added to it or taken from it.
NEVER = 1 << 62
