-- A step counts as its fastest rank's, which leaves out the wait for another's evaluation.
select step, min(end_ns - start_ns) as ns, min(source) as source
from step_bounds where attempt = $attempt
group by step
order by step
