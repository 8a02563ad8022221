select part, duration, style_name as "Style", domain as _domain, name as _name from nvtx
