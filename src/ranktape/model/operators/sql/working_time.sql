-- For each GPU, when the work that was attributed began and ended.
select process_id, name, first_ns, last_ns
from (
    select process_id, device, min(start_ns) as first_ns, max(end_ns) as last_ns
    from ${prefix}op_kernels
    where kind = 'kernel' and link <> 'no_launch' and end_ns is not null and $chosen
    group by all
)
left join (select process_id, device, min(name) as name from devices group by all) using (process_id, device)
