-- Each event, with how many rows of the timeline it makes. A sample makes one for each frame.
select process_id, start_ns, end_ns, calls as load from ($ranges)
union all select process_id, start_ns, end_ns, 1 from kernels
union all select process_id, start_ns, end_ns, 1 from memops
union all select process_id, start_ns, end_ns, 1 from gpu_ranges
union all select process_id, start_ns, end_ns, 1 from metrics
union all select process_id, start_ns, end_ns, 30 from samples where outside_window is null
-- A dump has no ranges for its calls.
union all select process_id, start_ns, end_ns, 1 from collectives where state is not null
union all select process_id, start_ns, end_ns, 1 from context_switches
