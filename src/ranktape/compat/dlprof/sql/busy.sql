-- What fills the time, in the order in which it counts. A host's rows have device -1.
select process_id, device, layer, start_ns, end_ns
from (
    select process_id, coalesce(device, 0) as device, start_ns, end_ns,
        case when tensor_cores then 0 when kind in ('kernel', 'graph') then 1 else 2 end as layer
    from op_kernels
    union all
    select process_id, -1, start_ns, end_ns, 3 from loading
    union all
    select process_id, -1, start_ns, end_ns, 4 from ranges
    where kind = 'checkpoint' or kind = 'osrt' and regexp_full_match(
        name, '[fp]?(read|write)v?(64|2)?|f?open(at)?(64)?|f(data)?sync|fgets|fputs|fflush|f?close'
    )
    union all
    select process_id, -1, start_ns, end_ns, 5 from op_calls
    union all
    select process_id, -1, start_ns, end_ns, 5 from ranges where kind = 'cuda_api'
)
where $condition and end_ns > $first and start_ns < $last and end_ns > start_ns
order by process_id
