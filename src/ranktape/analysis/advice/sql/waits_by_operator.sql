select calls.name, sum(waits.end_ns - waits.start_ns) as ns
from ($waits) as waits
asof join (
    select process_id, tid, calls.name, start_ns, end_ns
    from ${prefix}op_calls as calls join ${prefix}op_nodes using (node_id)
    where type <> 'unlinked'
) as calls
    on waits.process_id = calls.process_id and waits.tid = calls.tid and waits.start_ns >= calls.start_ns
where waits.end_ns <= calls.end_ns
group by calls.name
having ns > (select sum(end_ns - start_ns) / 5 from ($waits))
order by ns desc, calls.name
