select type as "Op Type", count(*) as "# Ops", sum(calls)::bigint as "# Calls", $times
from dlprof_nodes
group by type
order by "Total GPU Time (ns)" desc, "Total CPU Time (ns)" desc, type
