-- Retries. `owed:<job>` scores each device by 32 × its due time + its attempts so far, `owed-wakes` has
-- the wake that they are owed, and `owing:<service>` scores each job by its first due time.
local ATTEMPTS = 32

local function index_owed(job)
  local owing = keyed .. 'owing:' .. service_of(job)
  local first = call('ZRANGE', keyed .. 'owed:' .. job, 0, 0, 'WITHSCORES')[2]
  if first then
    call('ZADD', owing, int(math.floor(first / ATTEMPTS)), job)
  else
    call('ZREM', owing, job)
    call('HDEL', keyed .. 'owed-wakes', job)
  end
end
