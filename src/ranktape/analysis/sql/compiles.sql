-- Each compile, once for all ranks that made it alike. Its later stages, such as the backward pass,
-- add to its time. Recompiles are kept first, and then the longest.
with stages as (
    select *,
        count(*) filter (category_name = 'forward')
            over (partition by process_id, detail order by start_ns) as turn
    from ranges where kind = 'compile' and attempt = $attempt
),
own as (
    select process_id, any_value(rank) as rank, detail as compile_id, turn,
        arg_min(name, start_ns) as name, arg_min(arguments, start_ns) as arguments,
        min(start_ns) as start_ns, sum(end_ns - start_ns) / 1e9 as seconds
    from stages group by process_id, detail, turn
),
placed as (
    select own.*, step,
        if(json_valid(arguments), arguments ->> 'reason', null) as reason,
        if(json_valid(arguments), arguments ->> '$$.callers[*]', []) as callers
    from own
    asof left join step_bounds
        on own.process_id = step_bounds.process_id and own.start_ns < step_bounds.end_ns
),
alike as (
    select coalesce(list(distinct rank order by rank) filter (rank is not null), []) as ranks, step,
        max(seconds) as seconds, list_append(arg_min(callers, start_ns), name) as frames,
        arg_min(reason, (rank, start_ns)) as reason, compile_id, min(start_ns) as first_ns,
        bool_or(reason is not null) or regexp_matches(coalesce(compile_id, ''), '/[1-9]\d*$$')
            as is_recompile
    from placed group by compile_id, turn, name, step
)
select ranks, step, seconds, frames, reason, is_recompile, compile_id
from (from alike order by is_recompile desc, seconds desc, first_ns limit $most)
order by first_ns
