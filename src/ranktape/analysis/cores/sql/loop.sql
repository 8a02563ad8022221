-- The recorder's readings. Each is a share of the time since the one before.
select process_id, name = 'Loop CPU Wait' as is_wait, start_ns, value / 100 as share
from metrics
where name in ('Loop CPU', 'Loop CPU Wait') and isfinite(value) and $condition
order by process_id, start_ns
