-- The rarest names are landmarks, as many as make up a small share of the ranges.
with alike as (
    select process_id, kind, domain, name, style, detail, if(depth > 0, 1, depth) as depth,
        min(start_ns) as start_ns, max(end_ns) as end_ns, count(*) as calls,
        sum(end_ns - start_ns)::bigint as total_ns, max(end_ns - start_ns) as max_ns
    from ranges
    group by 1, 2, 3, 4, 5, 6, 7, ranges.end_ns is null
),
names as (
    select name,
        sum(sum(calls)) over (order by sum(calls), name) <= $share * sum(sum(calls)) over () as is_landmark
    from alike
    group by name
)
select alike.*, coalesce(is_landmark, false) as is_landmark from alike left join names using (name)
