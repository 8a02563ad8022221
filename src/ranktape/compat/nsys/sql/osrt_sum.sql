select part, duration, name as "Name" from calls where kind = 'osrt'
