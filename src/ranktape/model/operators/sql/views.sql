create or replace table ${prefix}op_node_rows as from found_nodes;
create or replace view ${prefix}op_nodes as from ${prefix}op_node_rows;
create or replace table ${prefix}op_work_names as from found_names;

create or replace view ${prefix}op_calls as
select rank, attempt, pid, calls.*
from read_parquet($calls, hive_partitioning = false) as calls
join processes using (process_id);

create or replace view ${prefix}op_kernels as
select $kernel_columns
from read_parquet($kernels, hive_partitioning = false)
join ${prefix}op_work_names using (name_key)
join (select process_id, rank, attempt, pid from processes) using (process_id);
