-- The commonest stack of the thread that made a call, while it waited there. Autograd's threads have
-- no Python, so for their calls it is the main thread's.
with call as (
    select tid, start_ns as from_ns, coalesce(if(timing <> 'enqueue', end_ns, null), $never) as to_ns
    from collectives where process_id = $process_id and start_ns = $start_ns limit 1
)
select stack from ($samples) as samples, call
where process_id = $process_id and samples.tid in (call.tid, pid) and start_ns between from_ns and to_ns
group by stack, samples.tid = call.tid
order by samples.tid = call.tid desc, count(*) desc, min(start_ns)
limit 1
