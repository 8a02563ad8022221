-- What threads did. A range `is_work` unless a wait may hide in it.
select process_id, tid, start_ns, end_ns,
    kind in ('data', 'gc', 'checkpoint', 'compile')
        or kind = 'op' and detail is null and not regexp_matches(name, '^_?c10d|^record_param_comms')
        as is_work
from ranges
where end_ns is not null and kind not in ('backend', 'osrt', 'python', 'overhead')
    and not starts_with(name, 'gloo:') and tid is not null and ($condition)
