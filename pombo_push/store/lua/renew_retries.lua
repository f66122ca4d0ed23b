-- uses: lanes owed
-- job, wake, lease in ms, then the ids whose retries are still under way
local job, wake, lease_end = take(), take(), now + take()
if call('HGET', keyed .. 'owed-wakes', job) ~= wake then return end
local owed = keyed .. 'owed:' .. job
while more() do
  local id = take()
  local score = call('ZSCORE', owed, id)
  if score then call('ZADD', owed, 'GT', int(lease_end * ATTEMPTS + score % ATTEMPTS), id) end
end
index_owed(job)
