select process_id, 0 as track, 0 as a, 0 as b, 'step' as category,
    if(source in ('pattern', 'kernel'), 'guessed step ', 'step ') || step as name, start_ns, end_ns
from step_bounds
where $condition
