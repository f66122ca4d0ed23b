-- uses: lanes
-- format, the new key's check
local refusal = claim(take())
if refusal then return refusal end
call('HSET', KEYS[1], 'key', take())
-- Retries name devices by ids that end with the old key, so their wakes go out again instead.
local owed = call('HGETALL', keyed .. 'owed-wakes')
for i = 1, #owed, 2 do
  if call('HSETNX', root .. 'pending', owed[i], owed[i + 1]) == 1 then schedule(owed[i]) end
end
