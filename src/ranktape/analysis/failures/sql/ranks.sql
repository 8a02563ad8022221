-- Each rank's last work and last signs of life. A job with no ranks is its first main process.
with own as (
    from ranks where attempt = $attempt
    qualify rank is not null or (count(rank) over () = 0 and row_number() over (order by pid) = 1)
),
work as (
    select process_id, max(at_ns) as active_ns,
        max(at_ns) filter (kind in ('module', 'data', 'step')) as batch_ns,
        max(at_ns) filter (kind = 'module' and category_name is not null) as evaluated_ns,
        max(at_ns) filter (kind = 'checkpoint') as saved_ns,
        arg_max(kind, end_ns) filter (kind in ('data', 'module', 'backward', 'optimizer'))
            as last_phase,
        arg_max(name, start_ns) as last_range,
        bool_or(kind = 'module') as has_run_forward
    from (
        -- A blocked call's end may be a timeout, and other kinds go on in a process that hangs.
        select *, if(kind in ('mpi', 'cuda_api'), start_ns, coalesce(end_ns, start_ns)) as at_ns
        from ranges
        where kind not in ('osrt', 'gc', 'overhead', 'backend', 'python', 'sleep')
            and (kind <> 'cuda_api' or category_name = 'launch')
    )
    group by all
),
stepped as (select process_id, max(step) as last_step, max(end_ns) as stepped_ns from step_bounds group by all),
sampled as (
    select process_id, max(start_ns) as sampled_ns from ($samples)
    where outside_window is null
    group by all
),
-- A dead process that nobody has waited for is still measured, but has no memory.
measured as (
    select process_id, max(start_ns) as measured_ns from metrics
    where name = 'Memory' and sampled_pid = pid and value > 0
    group by all
),
-- Under a coordinator, TensorFlow's workers too are servers that never end by themselves.
coordinated as (select distinct detail from ranges where kind = 'step' and detail is not null),
truncated as (
    select process_id from diagnostics
    where code in ('disk_full', 'recording_stopped', 'copy_incomplete')
    union select process_id from ranges where end_reason = 'lost'
)
select coalesce(own.rank, -1) as rank, process_id, own.host, own.state, own.exit_code, own.signal,
    coalesce(active_ns, start_ns, 0) as active_ns,
    coalesce(batch_ns, 0) as batch_ns, coalesce(evaluated_ns, 0) as evaluated_ns,
    coalesce(saved_ns, 0) as saved_ns, coalesce(stepped_ns, 0) as stepped_ns,
    coalesce(sampled_ns, 0) as sampled_ns, coalesce(measured_ns, 0) as measured_ns,
    end_ns, last_step, last_phase, last_range,
    coalesce(has_run_forward, false) as has_run_forward,
    process_id not in (select process_id from coverage)
        or exists (from diagnostics where code = 'table_damaged')
        or process_id in (from truncated where process_id is not null) as is_truncated,
    coalesce(process_id in (
        select process_id from diagnostics
        where code in ('kernels_not_observed', 'launches_without_kernels')
    ), false) as lacks_kernels,
    own.node, own.pod,
    -- With a window of steps, a server leaves no tape that would name its task.
    coalesce(own.task like 'ps %' or own.task in (from coordinated), has_tf_config, false)
        as is_server,
    coalesce(is_in_slurm, false) as is_in_slurm
from own
left join (
    select process_id, start_ns + coalesce(attach_delay_ns, 0) as start_ns, end_ns,
        rank_source = 'tf_config' as has_tf_config,
        rank_source = 'slurm' or contains(environment, '"SLURM_JOB_ID"') as is_in_slurm
    from processes
) using (process_id)
left join work using (process_id)
left join stepped using (process_id)
left join sampled using (process_id)
left join measured using (process_id)
order by 1
