-- Means over the finished requests of an attempt. One that a window cuts has no part in them.
with own as (
    select process_id, tid, kind, start_ns, end_ns, shapes, result from ranges
    where kind in ('request', 'prefill', 'decode') and end_ns is not null and attempt = $attempt
),
requests as (
    select *, try_cast(try(shapes::json) -> '$$[0]' as bigint[]) as prompt from own where kind = 'request'
),
parts as (
    select own.kind, own.end_ns - own.start_ns as ns from own
    asof join requests on own.process_id = requests.process_id and own.tid = requests.tid
        and own.start_ns >= requests.start_ns
    where own.end_ns <= requests.end_ns
)
select count(*) as count, avg(end_ns - start_ns) / 1e6 as mean_ms,
    (select avg(ns) / 1e6 from parts where kind = 'prefill') as prefill_ms,
    (select avg(ns) / 1e6 from parts where kind = 'decode') as decode_ms,
    avg(prompt[1] * prompt[2]) as prompt_tokens, avg(result) as new_tokens
from requests
having count(*) > 0
