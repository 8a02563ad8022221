with recursive $sources
select
    part as "Rank",
    start_ns as "Start (ns)",
    duration as "Duration (ns)",
    correlation_id as "CorrId",
    grid_x as "GrdX", grid_y as "GrdY", grid_z as "GrdZ",
    block_x as "BlkX", block_y as "BlkY", block_z as "BlkZ",
    registers as "Reg/Trd",
    static_shared_bytes as "StcSMem (B)",
    dynamic_shared_bytes as "DymSMem (B)",
    bytes as "Bytes (B)",
    -- nsys divides whole numbers first.
    bytes::hugeint * (1000000000 // nullif(duration, 0)) as "Throughput (B/s)",
    if(kind = 'memset', target_memory, source_memory) as "SrcMemKd",
    if(kind = 'memset', null, target_memory) as "DstMemKd",
    concat(coalesce(model, 'GPU'), ' (', device, ')') as "Device",
    nullif(context, 0) as "Ctx",
    green_context as "GreenCtx",
    nullif(stream, 0) as "Strm",
    name as "Name"
from (from named_kernels union all by name from memory_work)
left join (select process_id, device, name as model from devices) using (process_id, device)
order by part, start_ns, pid, device, stream, correlation_id, duration
