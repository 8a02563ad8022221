-- Each frame of each sample.
select * exclude (stack), unnest(stack) as name, unnest(range(len(stack))) as depth
from ($timed)
order by process_id, a, b, start_ns, depth
