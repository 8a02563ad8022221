select count(*) from ranks where attempt = $attempt and state not in ('finished', 'missing')
