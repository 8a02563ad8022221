-- What a process did that is no training. Between its first and last step, the steps have the rest.
select process_id, tid, kind, start_ns, end_ns from ranges
where attempt = $attempt and end_ns is not null and (
    kind = 'compile'
    or kind = 'restore' and start_ns < $began_ns
    or kind in ('checkpoint', 'evaluation') and (start_ns < $began_ns or end_ns > $ended_ns)
)
union all
-- A last evaluation that nothing marks.
select process_id, tid, 'evaluation', min(start_ns), max(end_ns) from ranges
where attempt = $attempt and start_ns > $ended_ns and end_ns is not null
    and kind = 'module' and category_name = 'evaluation'
group by all
union all
-- Passes without gradients before the timed steps, as a first rollout has.
select process_id, tid, 'no_grad', min(start_ns), max(end_ns) from ranges
where attempt = $attempt and start_ns < $began_ns and end_ns is not null
    and kind = 'module' and category_name is not null
group by all
