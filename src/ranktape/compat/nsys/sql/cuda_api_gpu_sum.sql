select part, duration, 'CUDA_API' as "Category", name as "Operation" from cuda_calls
union all select part, duration, 'CUDA_KERNEL', name from named_kernels
union all select part, duration, 'MEMORY_OPER', name from memory_work
