select group_name, min(description) from process_groups where attempt = $attempt group by all
