-- The processes that stand for ranks, and any other that used a GPU. Not a loader's workers.
create view rank_processes as
select processes.*, ranges, operators, kernels, life_ns
from processes join event_counts using (process_id)
where role = 'main' or kernels > 0
