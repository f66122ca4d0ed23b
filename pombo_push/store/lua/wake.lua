-- uses: lanes seen
-- format, relay, number, last number acknowledged, then (tag, lane, age in ms, count, (fingerprint, channel type){count})*
-- Returns the mark found, a letter for each wake (duplicate, empty tag, merged, woke), the services that
-- got work, and whether any job waits for its lane.
local refusal = claim(take())
if refusal then return refusal end
local found = mark(take(), take(), take())
local services = call('SMEMBERS', root .. 'services')
local results, woken, waits, fan_outs = {}, {}, 0, 0

local function wake(tag, lane, channel_type, since)
  local result = 'e'
  for _, service in ipairs(services) do
    if call('HEXISTS', keyed .. 'counts', tag .. ':' .. service) == 1 then
      local job = tag .. ':' .. service .. ':' .. lane
      local pending = call('HGET', root .. 'pending', job)
      call('HSET', root .. 'pending', job, channel_type .. (pending and string.match(pending, ' .*') or ' ' .. since))
      if not pending then
        if schedule(job) then waits = 1 end
        woken[service], result = true, 'w'
      elseif result == 'e' then
        result = 'm'
      end
    end
  end
  return result
end

while more() do
  local tag, lane, since, wakes = take(), take(), int(now - take()), tonumber(take())
  local last, last_type
  for _ = 1, wakes do
    local fingerprint, channel_type = take(), take()
    results[#results + 1] = is_duplicate(fingerprint) and 'd' or 'm'
    if results[#results] == 'm' then last, last_type = #results, channel_type end
  end
  if last then
    results[last] = wake(tag, lane, last_type, since)
    if results[last] == 'w' then fan_outs = fan_outs + 1 end
  end
end

if fan_outs > 0 then
  local hour = root .. 'fan-outs:' .. int(math.floor(now / 3600000))
  call('INCRBY', hour, fan_outs)
  call('EXPIRE', hour, 26 * 3600)
end
call('PEXPIRE', seen, 2 * SEEN_SPAN)
local names = {}
for service in pairs(woken) do names[#names + 1] = service end
return {found, table.concat(results), names, waits}
