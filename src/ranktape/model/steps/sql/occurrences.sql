-- Each time that a candidate for marking steps came round, with the number in its name.
with named as not materialized (
    select process_id, tid, kind, without_arguments(name) as name, start_ns, end_ns,
        if(kind = 'annotation' and detail = 'step', result, null) as stated
    from ranges
    where $condition
),
spellings as (
    select process_id, candidate, spelt as name,
        coalesce(try_cast(regexp_extract(spelt, '^(?:[^,]*[ #_:=]|(?i:step|iter|iteration|batch))(\d+)(, .*)?$', 1) as bigint), -1) as number
    from (select distinct process_id, name as spelt from named)
    join step_candidates using (process_id)
    where source = 'range' and bare_name(spelt) = name
)
select candidate, coalesce(tid, 0) as tid, coalesce(stated, number) as number, start_ns, end_ns
from named join spellings using (process_id, name)
where end_ns is not null and kind <> 'backend'
union all
select candidate, coalesce(device, 0), -1, start_ns, end_ns
from kernels join (from step_candidates where source = 'kernel') using (process_id, name)
where end_ns is not null and start_ns is not null
order by candidate, start_ns, end_ns desc
