-- Kineto's names, such as "Memcpy HtoD (Pinned -> Device)" and "Memset (Device)", taken apart.
with taken_apart as (
    select *,
        case when kind = 'memcpy' then coalesce(
            $directions[list_position($abbreviations, upper(split_part(name, ' ', 2)))], 'Unknown'
        ) end as direction,
        string_split(regexp_extract(name, '\((.*)\)', 1), ' -> ') as memories
    from placed
)
select
    process_id, start_ns, end_ns, bytes, device, context, stream, correlation as correlation_id,
    kind,
    direction,
    '[CUDA ' || concat_ws(' ', kind, direction) || ']' as name,
    case when kind = 'memcpy' then $memories[list_position($memories, memories[1])] end
        as source_memory,
    $memories[list_position($memories, memories[-1])] as target_memory,
    nullif("graph node id", 0) as graph_node_id
from taken_apart
