-- The ranges that say which phase a host is in: ours by their kind, and others' by their name.
with candidates as (
    select process_id, tid, if(kind = 'data' and detail = 'graph', 'graph_data', kind) as kind,
        without_arguments(name) as name, start_ns, end_ns
    from ranges
    where end_ns > start_ns and $condition and (
        kind in ('nvtx', 'annotation', 'data', 'backward', 'optimizer', 'gc', 'checkpoint', 'evaluation')
        or kind in ('step', 'call', 'sleep') or kind = 'module' and depth = 0
        or kind = 'op' and (detail is not null or starts_with(name, 'Torch-Compiled Region'))
        -- A PyTorch trace may have no range for forward, and an old one has none for backward.
        or kind = 'op' and depth = 0 and sequence_nr >= 0
            and (autograd_thread is null or contains(name, 'Backward'))
        or kind = 'op' and depth = 0 and sequence_nr is null and contains(name, 'Backward')
        or kind = 'other' and style = 'pushpop' and domain is distinct from 'framework'
        or kind in ('python', 'other') and (starts_with(name, 'nn.Module: ') or name = 'Python GC')
    )
),
phases as (
    select kind, name, case
        when kind in ('data', 'backward', 'optimizer', 'gc', 'checkpoint', 'evaluation', 'graph_data') then kind
        when kind in ('step', 'call') then 'call'
        when kind = 'sleep' then 'asleep'
        when kind = 'module' or starts_with(name, 'nn.Module: ') then 'forward'
        when regexp_matches(name, '^step\[[A-Z]') then 'forward'  -- SGLang's
        when starts_with(name, 'Torch-Compiled Region') then 'compiled'
        when starts_with(name, 'autograd::engine::evaluate_function') then 'backward'
        when kind = 'op' and regexp_matches(name, 'Backward\d*$') then 'backward'
        -- These prepare a batch as well, so they begin no forward pass.
        when regexp_matches(name, '^aten::(to|copy_|empty|zeros|view|reshape|slice|select|detach|pin_memory)$') then null
        when kind = 'op' and starts_with(name, 'aten::') then 'operator'
        when starts_with(name, 'Optimizer.zero_grad') then 'zero_grad'
        when contains(name, '::') then null
        when regexp_matches(words, '^(python )?gc( |$)|^garbage') then 'gc'
        when regexp_matches(words, '^(torch )?save$|save ?(checkpoint|model|ckpt)|^(checkpoint|ckpt)( save|ing)?$')
            then 'checkpoint'
        when regexp_matches(words, '^(eval|evaluate|evaluation|validate|validation|test)( step| loop)?$')
            then 'evaluation'
        when regexp_matches(words, 'data ?load|load(ing)? (data|batch)|(get|next|fetch) ?batch|^data$|iteratorgetnext')
            then 'data'
        when regexp_matches(words, '\b(backward|bwd)( pass| step| compute)?$') then 'backward'
        when regexp_matches(words, '\b(forward|fwd)( pass| step| compute)?$') then 'forward'
        when regexp_matches(words, '^(optimi[sz]er|optim|opt step)\b') then 'optimizer'
    end as phase
    from (
        select *, trim(regexp_replace(lower(bare_name(name)), '[^a-z]+', ' ', 'g')) as words
        from (select distinct kind, name from candidates)
    )
)
-- A graph of TensorFlow's waits for its batch on a thread of its own. -1 stands for any thread.
select process_id, if(kind = 'data' and starts_with(name, 'IteratorGetNext'), -1, coalesce(tid, 0)) as tid,
    list_position($phases, phase) - 1 as phase, start_ns, end_ns
from candidates join phases using (kind, name)
where phase is not null
order by process_id
