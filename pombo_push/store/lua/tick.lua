-- uses: lanes ending
-- relay, lease in ms, then (service, stream entry)* that the relay is working on
-- Returns the ms until something is next due (-1: nothing), every service, and those with retries due.
local relay, lease = take(), tonumber(take())
while more() do redis.pcall('XCLAIM', root .. 'jobs:' .. take(), GROUP, relay, 0, take(), 'JUSTID') end

local services = call('SMEMBERS', root .. 'services')
local streams = streams_of(services)
for _, stream in ipairs(streams) do
  if call('XLEN', stream) > 0 then
    take_back(stream, call('XPENDING', stream, GROUP, 'IDLE', lease, '-', '+', MANY))
    -- What this relay owns and did not just renew, it lost hold of when Redis failed.
    take_back(stream, call('XPENDING', stream, GROUP, 'IDLE', int(lease / 5), '-', '+', MANY, relay))
  end
end

for _, job in ipairs(call('ZRANGEBYSCORE', root .. 'due', '-inf', int(now))) do
  call('ZREM', root .. 'due', job)
  enqueue(job)
end

if now - (call('ZSCORE', root .. 'relays', relay) or 0) > lease / 4 then
  call('ZADD', root .. 'relays', int(now), relay)
end
for _, dead in ipairs(call('ZRANGEBYSCORE', root .. 'relays', '-inf', int(now - lease))) do forget(dead, streams) end

local function first_score(key) return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) end
local next_due, retrying = first_score(root .. 'due'), {}
for _, service in ipairs(services) do
  local due = first_score(keyed .. 'owing:' .. service)
  if due and due <= now then
    retrying[#retrying + 1] = service
  elseif due then
    next_due = math.min(due, next_due or due)
  end
end
return {next_due and next_due - now or -1, services, retrying}
