-- Each parsed event's kind, with the categories of 2021 and of today made one, and its times.
with sorted as not materialized (
    select *,
        case
            when ph is null and name is null then null
            when ph = 'M' then 'metadata'
            when ph in ('s', 't', 'f') then null  -- flows say what correlation ids say
            when ph = 'C' then 'counter'
            when ph in ('i', 'I') then case
                when name = '[memory]' then 'memory'
                when name = 'Record Window End' or name like 'Iteration Start:%' then null
                else 'mark'
            end
            when ph is distinct from 'X' then 'unsupported'
            when lower(cat) in ('cpu_op', 'operator') or pid = 'CPU functions' then 'op'
            when lower(cat) in ('cuda_runtime', 'runtime', 'cuda_driver') then 'cuda_api'
            when lower(cat) in ('gpu_memcpy', 'memcpy') then 'memcpy'
            when lower(cat) in ('gpu_memset', 'memset') then 'memset'
            when lower(cat) in ('kernel', 'overhead', 'trace') then lower(cat)
            when cat = 'user_annotation' then 'annotation'
            when cat = 'python_function' then 'python'
            when cat = 'gpu_user_annotation' or pid = 'CUDA functions' then 'gpu_annotation'
            when cat = 'cuda_sync' then 'sync'
            else 'other'
        end as kind
    from parsed
)
select
    * exclude (piece, ph, name, ts, dur), coalesce(name, '') as name,
    -- In two parts, since a double holds the microseconds since 1970 but not the nanoseconds.
    case when abs(ts) < 4e15
        then floor(ts)::bigint * 1000 + round((ts - floor(ts)) * 1000)::bigint
    end as ts,
    case when abs(dur) < 4e15 then round(dur * 1000)::bigint end as duration,
    case
        when kind in ('metadata', 'counter', 'memory', 'mark', 'other') then (piece -> 'args')::varchar
        when kind = 'kernel' and contains(piece, '"Collective name"')
        then json_transform(piece, '{"args": {
            "Collective name": "varchar", "In msg nelems": "bigint", "Out msg nelems": "bigint",
            "dtype": "varchar", "Group size": "bigint", "Process Group Name": "varchar",
            "Process Group Ranks": "varchar", "Seq": "bigint", "Src Rank": "integer",
            "Dst Rank": "integer"
        }}').args::json::varchar
        when kind = 'op' and contains(piece, '"Collective name"') then (piece -> 'args')::varchar
    end as payload,
    case when kind = 'op' and contains(name, 'convolution')
        then (piece -> '$$.args."Concrete Inputs"')::varchar
    end as arguments
from sorted
