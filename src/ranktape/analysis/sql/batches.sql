-- For each batch that a thread trained on: its first layers, and the reshapes that came before.
with own as (from ranges where tid = $tid and end_ns is not null),
passes as (
    select start_ns, end_ns from own where kind = 'backward'
    qualify end_ns > coalesce(
        max(end_ns) over (order by start_ns rows between unbounded preceding and 1 preceding), 0
    )
),
-- A module call inside a backward pass is a recomputation.
batches as (
    select min(own.start_ns) as start_ns, passes.start_ns as end_ns
    from (from own where kind = 'module' and depth = 0 and category_name is null) as own
    asof join passes on own.start_ns < passes.end_ns
    where own.start_ns < passes.start_ns
    group by passes.start_ns
),
operators as (
    select batches.start_ns as batch_ns, own.start_ns, name, shapes, dtypes
    from (from own where kind = 'op' and (name in $layers or name in $reshapes)) as own
    asof join batches on own.start_ns >= batches.start_ns
    where own.start_ns < batches.end_ns and shapes is not null and dtypes is not null
    qualify count(*) filter (name in $layers) over (partition by batch_ns order by own.start_ns) <= 2
)
select
    coalesce(
        (
            select list({name: name, shapes: shapes, dtypes: dtypes} order by start_ns)
            from operators where batch_ns = batches.start_ns
        ),
        []
    ) as operators,
    (select count(*) from own where kind = 'data' and name = 'DataLoader.next') as fetches,
    (select count(distinct detail) from own where kind = 'optimizer') as optimizers,
    (
        select count(*) from passes semi join (from own where kind = 'optimizer') as updates
            on passes.start_ns between updates.start_ns and updates.end_ns
    ) as closures,
    exists (
        from own where kind = 'module' and detail in ('MultiheadAttention', 'LSTM', 'GRU', 'RNN')
    ) as may_be_time_first
from batches
order by start_ns
