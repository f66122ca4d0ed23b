-- uses:
-- lease in ms
-- Returns the oldest pending wake's age in ms, then the numbers of pending jobs, running jobs, devices
-- owed a retry, relays alive and registrations.
local pending, oldest, owed = call('HVALS', root .. 'pending'), now, 0
for _, wake in ipairs(pending) do oldest = math.min(oldest, tonumber(string.match(wake, ' (.*)'))) end
for _, job in ipairs(call('HKEYS', keyed .. 'owed-wakes')) do owed = owed + call('ZCARD', keyed .. 'owed:' .. job) end
return {
  now - oldest, #pending, call('HLEN', root .. 'running'), owed,
  call('ZCOUNT', root .. 'relays', int(now - take()), '+inf'), tonumber(call('GET', keyed .. 'total') or 0),
}
