-- PyTorch marks its compiling only for its own profiler. But a function's later versions are
-- numbered, as in `Torch-Compiled Region: 0/1`, and are compiled between the look-up that fails and
-- their first run. One that was compiled before the recording follows its look-up at once.
with marks as materialized (
    select process_id, tid, name, start_ns, end_ns from ranges
    where kind in ('op', 'annotation', 'nvtx') and name >= 'Torch' and name < 'Torci'
),
first_runs as (
    select process_id, id, arg_min(tid, start_ns) as tid, min(start_ns) as end_ns
    from (
        select *, regexp_extract(
            name, '^Torch-Compiled Region: (\d{1,6})/([1-9]\d{0,5})', ['frame', 'version']
        ) as id
        from marks
    )
    where id.frame <> ''
    group by all
),
look_ups as (
    select process_id, tid, end_ns as start_ns from marks
    where starts_with(name, 'TorchDynamo Cache Lookup')
)
select first_runs.process_id, id.frame::bigint as frame, id.version::bigint as version,
    look_ups.start_ns, first_runs.end_ns,
    coalesce(processes.start_ns + coalesce(attach_delay_ns, 0), look_ups.start_ns) as opened_ns,
    coalesce(processes.end_ns, max(first_runs.end_ns) over ()) as closed_ns
from first_runs
asof join look_ups on first_runs.process_id = look_ups.process_id and first_runs.tid = look_ups.tid
    and first_runs.end_ns >= look_ups.start_ns
join processes on first_runs.process_id = processes.process_id
where attempt = $attempt and first_runs.end_ns - look_ups.start_ns > 5000000
order by first_runs.process_id, look_ups.start_ns
