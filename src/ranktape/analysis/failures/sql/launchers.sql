select coalesce(bool_or(signal = 2), false), coalesce(bool_or(state = 'failed'), false)
from processes
where role = 'launcher' and process_id in (select parent_id from processes where attempt = $attempt)
