select
    process_id, start_ns, end_ns, device, context, correlation as correlation_id,
    case when stream between 0 and 4294967294 then stream end as stream,
    case kind when 'sync' then 'sync' else 'annotation' end as kind,
    -- nsys's names, in place of "Stream Wait Event", "Stream Sync" and so on.
    case
        when placed.kind <> 'sync' then name
        when name = 'Stream Wait Event' then 'Stream wait sync'
        else replace(name, ' Sync', ' sync')
    end as name
from placed
