select process_id, 7 as track, coalesce(device, -1) as a, (hash(name, sampled_pid) >> 33)::bigint as b,
    'metric' as category, name || coalesce(', pid ' || nullif(sampled_pid, pid), '') as name, start_ns, end_ns, value, unit
from metrics
where not starts_with(name, 'Cores: ') and isfinite(value) and $condition
