select
    (select list(name order by name) from (
        select coalesce(min(name), 'unknown') as name
        from (select distinct process_id, device from op_kernels)
        left join (select process_id, device, name, uuid from devices) using (process_id, device)
        group by coalesce(uuid, concat(process_id, ':', device))
    )),
    (select min(pytorch_version) from processes),
    (select bool_or(contains(name, '::')) from op_calls)
