-- How many ranges begin in each stretch of 4 ms.
select process_id, start_ns >> 22 << 22 as start_ns, count(*) as events
from ranges
where $condition and start_ns is not null
group by all
order by all
