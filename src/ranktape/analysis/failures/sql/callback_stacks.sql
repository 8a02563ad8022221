-- The last stack of a thread that Python did not start, as those of TensorFlow and XLA are.
select process_id, max(start_ns) as taken_ns, arg_max(stack, start_ns) as frames
from samples where kind = 'python' and attempt = $attempt and coalesce(tid, 0) = 0
group by all
