-- For a large file of ranges this reads only its totals by name.
select exists (from tallied_ranges() where $condition)
