-- Whether each rank trains on batches of its own. A smaller group, or ranks that pass activations
-- on, show that some share a batch: in tensor, pipeline, expert or context parallelism.
with mains as (from processes where role = 'main' and attempt = $attempt)
select count(*) = $ranks and coalesce(max(world_size), 1) = $ranks and (
    $ranks = 1
    or bool_and(
        list_has_any(frameworks, ['ddp', 'fsdp', 'deepspeed'])
        and not list_has_any(frameworks, ['tensor_parallel', 'megatron'])
    )
    and not exists (from process_groups semi join mains using (process_id) where size between 2 and $ranks - 1)
    and not exists (
        from tallied_ranges() semi join mains using (process_id)
        where kind = 'collective' and name in ('send', 'recv', 'all_to_all')
    )
) as is_so
from mains
