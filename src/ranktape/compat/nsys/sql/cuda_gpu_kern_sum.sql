select part, duration, name as "Name" from named_kernels
