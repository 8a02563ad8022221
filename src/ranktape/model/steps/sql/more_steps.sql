-- Makes `steps` those that are kept and those that were found.
create or replace temp table every_step as
(from steps where $kept)
union all by name
select p.rank, p.attempt, p.pid, found_steps.* from found_steps join processes as p using (process_id);

create or replace view steps as from every_step
