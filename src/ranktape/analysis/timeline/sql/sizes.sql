-- How many rows each process has, and from when to when.
select process_id, sum(load)::bigint, min(start_ns), max(greatest(start_ns, end_ns))
from ($loads)
where $condition
group by all
order by all
