-- For how long each process stood where ranks meet before there is a group, which leaves no range.
select process_id, sum(next_ns - start_ns)::bigint as waited_ns
from (
    select process_id, start_ns, stack,
        lead(start_ns) over (partition by process_id order by start_ns) as next_ns
    from samples
    where kind = 'python' and attempt = $attempt and tid = pid and start_ns < $began_ns
)
where next_ns is not null and regexp_matches(
    array_to_string(stack, chr(10)), '(?m)^(init_process_group|new_group|init_device_mesh) \('
)
group by all
