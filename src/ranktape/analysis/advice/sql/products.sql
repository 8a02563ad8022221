-- The sampled kernels that could use tensor cores, each with its share of all compute.
with work as materialized (
    select name, if(link = 'operator', product, null) as operator, tensor_cores, is_eligible, product,
        product_shapes, product_dtypes, product_arguments, sum(end_ns - start_ns) as ns
    from ${prefix}op_kernels
    where kind in ('kernel', 'graph') and end_ns > start_ns and not is_communication(name)
    group by all
)
select name, operator, tensor_cores, ns / (select sum(ns) from work) as share, product, product_shapes,
    product_dtypes, product_arguments
from work
where is_eligible
order by ns desc, name, product_shapes
limit 2000
