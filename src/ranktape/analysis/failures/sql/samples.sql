-- Python's stacks, up to where a process began to shut down, by itself or after Ctrl-C (signal 2).
with own as not materialized (from samples where kind = 'python' and attempt = $attempt),
exits as (
    select process_id, max(start_ns) as ran_ns from own
    where tid = pid
        and process_id in (select process_id from processes where exit_code is not null or signal = 2)
        and regexp_matches(stack[1], '^(<module>|_run_module_as_main) ')
        and not regexp_matches(
            array_to_string(stack, chr(10)), '(?m)^(_shutdown|_exit_function|print_exc) \(.*/lib'
        )
    group by all
)
select own.* from own left join exits using (process_id) where start_ns <= coalesce(ran_ns, start_ns)
