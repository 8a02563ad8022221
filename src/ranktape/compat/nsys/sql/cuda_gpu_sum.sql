select part, duration, 'CUDA_KERNEL' as "Category", name as "Operation" from named_kernels
union all select part, duration, 'MEMORY_OPER', name from memory_work
