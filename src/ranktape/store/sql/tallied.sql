-- Rows that may each stand for many ranges, with the first start and the last end.
create or replace macro tallied_ranges() as table
select tallies.* replace (
    (total_ns * (1 + coalesce(clock_drift_ppm, 0) / 1e6))::bigint as total_ns,
    (max_ns * (1 + coalesce(clock_drift_ppm, 0) / 1e6))::bigint as max_ns
)
from ($tallies) as tallies join processes using (process_id)
union all by name
select *, 1 as calls, end_ns - start_ns as total_ns, end_ns - start_ns as max_ns from ($plain);

create or replace macro landmarks() as table from ($landmarks) union all from ($plain);

-- A range for each name that `landmarks()` lacks, made to pass any test but one of its name or kind.
create or replace macro bulk_names() as table
select process_id, kind, domain, name, style, detail, depth, 0 as tid, 0 as sequence_nr,
    null::integer as autograd_thread, null::bigint as result, 0::bigint as start_ns, 1::bigint as end_ns
from ($tallies)
where not is_landmark
