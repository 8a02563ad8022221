select
    number,
    process_id,
    tid,
    case kind when 'mark' then 'other' else kind end as kind,
    case kind when 'cuda_api' then regexp_replace(name, '$api_version', '') else name end as name,
    start_ns,
    end_ns,
    case when end_ns is null then 'still_open' end as end_reason,
    case placed.kind when 'mark' then 'mark' else 'pushpop' end as style,
    case when kind = 'cuda_api' then if(cat = 'cuda_driver', 'driver', 'runtime') end as domain,
    case
        when kind = 'cuda_api' then name
        when kind in ('other', 'mark') then cat
        when kind = 'op' and name like 'autograd::engine::evaluate_function:%' then 'backward'
        -- Until 2022, annotations such as ProfilerStep#3 were filed as operators.
        when kind = 'op' and contains(name, '#') then 'annotation'
    end as detail,
    "Input Dims"::varchar as shapes,
    "Input type"::varchar as dtypes,
    arguments,
    "Sequence number" as sequence_nr,
    nullif("Fwd thread id", 0) as autograd_thread,
    payload,
    case when kind = 'cuda_api' then correlation end as correlation_id,
    -- Times in whole microseconds often tie, and these ids count up as ranges begin.
    coalesce("External id", "Python id", (hash(name) >> 1)::bigint) as tie_breaker
from placed
where kind in ('op', 'annotation', 'python', 'cuda_api', 'overhead', 'other', 'mark')
