-- The processes whose loop went on as a CUDA graph that holds the optimizer too.
select process_id
from ranges join (values $stepped) as stepped(process_id, steps, last_ns) using (process_id)
where kind = 'cuda_api' and name = 'cudaGraphLaunch' and start_ns > last_ns
group by process_id, steps
having count(*) > greatest(steps, 3)
