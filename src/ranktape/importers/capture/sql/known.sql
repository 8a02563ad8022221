-- Whether a process has GPU work or CUDA calls already, and the last of its ranges' ids.
select
    exists (from $kernels) or exists (from $memops) or exists (from $gpu_ranges)
        or exists (from $ranges where kind = 'cuda_api'),
    (select coalesce(max(range_id), 0) from $ranges)
