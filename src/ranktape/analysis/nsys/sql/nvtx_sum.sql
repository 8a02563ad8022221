select part, duration, style_name as "Style", label as "Range" from nvtx
