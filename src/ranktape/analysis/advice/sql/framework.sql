-- What the job is written in, by what it said of itself or by the names of some kernels and ranges.
with names as (
    (select name from kernels limit 20000)
    union
    (select name from ranges limit 20000)
)
select case
    when (select bool_or('pytorch' in capabilities or pytorch_version is not null) from processes)
        or bool_or(regexp_matches(name, 'at::native|^aten::|^triton_(poi|red|per)_')) then 'pytorch'
    when exists (from step_bounds where source = 'tensorflow') then 'tensorflow'
    when exists (from step_bounds where source = 'jax') then 'xla'
    when bool_or(regexp_matches(name, 'tensorflow::|EigenMetaKernel|^ExecutorState::')) then 'tensorflow'
    when bool_or(regexp_matches(name, '^XlaModule|^PjitFunction\(|^(loop|input)_\w*fusion')) then 'xla'
    else 'other'
end
from names
