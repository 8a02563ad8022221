-- The columns of `RankProcess`.
select process_id, rank, attempt, 'hooked' in capabilities as is_hooked,
    operators > 0 as has_operators, ranges, kernels as work
from rank_processes
where $condition
order by attempt, rank, host, pid
