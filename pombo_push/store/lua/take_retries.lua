-- uses: lanes owed
-- service, most devices, lease in ms
-- Returns the job, its wake, then (id, record, attempts)*. The devices stay owed, due
-- again when the lease ends, so a crash loses none.
local service, limit, lease_end = take(), take(), now + take()
local job = call('ZRANGEBYSCORE', keyed .. 'owing:' .. service, '-inf', int(now), 'LIMIT', 0, 1)[1]
if not job then return false end

local owed, devices = keyed .. 'owed:' .. job, keyed .. 'devices:' .. string.match(job, '(.*):')
local result = {job, call('HGET', keyed .. 'owed-wakes', job)}
local due = call('ZRANGEBYSCORE', owed, '-inf', int(now * ATTEMPTS + ATTEMPTS - 1), 'WITHSCORES', 'LIMIT', 0, limit)
for i = 1, #due, 2 do
  local id, attempts = due[i], due[i + 1] % ATTEMPTS
  local record = call('HGET', devices, id)
  if record then
    call('ZADD', owed, int(lease_end * ATTEMPTS + attempts), id)
    result[#result + 1], result[#result + 2], result[#result + 3] = id, record, attempts
  else
    call('ZREM', owed, id)
  end
end
index_owed(job)
return result
