-- Children that are seen to run a loader's loop, or that began while their parent started a loader.
select parent_id, process_id, pid, state = 'running', exit_code, signal, end_ns
from processes as child
where attempt = $attempt and role = 'helper' and (
    process_id in (
        select process_id from samples
        where kind = 'python' and contains(array_to_string(stack, chr(10)), '_worker_loop (')
    )
    or exists (
        from ranges
        where kind = 'data' and name = 'DataLoader.start' and ranges.process_id = child.parent_id
            and child.start_ns between ranges.start_ns and ranges.end_ns
    )
)
order by start_ns
