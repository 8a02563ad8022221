-- The ranges and CUDA calls of a slice. A `label` leaves out what differs from call to call.
with chosen as (
    select *, if(kind = 'nvtx', arguments_at(name), null) as cut
    from ranges
    where $condition and style <> 'mark' and start_ns is not null and (
        kind in ('op', 'module', 'annotation', 'optimizer', 'backward', 'data', 'cuda_api')
        or kind = 'nvtx' and end_tid is null
            and ($domain::varchar is null or coalesce(domain, 'default') = $domain)
        or kind = 'python' and starts_with(name, 'nn.Module: ')
    ) and (end_ns is not null or end_reason in ('still_open', 'process_died'))
),
taken_apart as (
    select *, left(name, cut - 1) as bare,
        if(cut is null, null, try_cast(text_between(name, 'seq = ', ',') as bigint)) as emitted_nr
    from chosen
)
select process_id, coalesce(tid, 0) as tid, start_ns, coalesce(end_ns, $never) as end_ns,
    if(kind = 'cuda_api', $never, coalesce(range_id, 0)) as range_id,
    case
        when kind = 'cuda_api' then kind
        when kind = 'op' and domain in ('TensorFlow', 'XLA') then lower(domain) || ' ' || name
        when kind = 'op' and detail is distinct from 'annotation' or kind in ('module', 'python')
            then kind || ' ' || name
        when emitted_nr is not null then 'numbered ' || bare
        when cut is not null then 'emitted ' || bare
        when domain = 'tensorflow-core' then 'tensorflow ' || split_part(name, ',"args":', 1)
        when contains(name, '/') or contains(name, '::') then if(kind = 'op', 'annotation', kind) || ' ' || name
        else if(kind = 'op', 'annotation', kind) || ' ' || regexp_replace(name, '[ #_:=]+\d{3,}$', '')
    end as label,
    coalesce(sequence_nr, emitted_nr, -1) as sequence_nr, coalesce(autograd_thread, 0) as autograd_thread,
    coalesce(correlation_id, -1) as correlation_id,
    if(cut is null, shapes, text_between(name, ', sizes = ', ', input_op_ids')) as shapes,
    dtypes, arguments
from taken_apart
