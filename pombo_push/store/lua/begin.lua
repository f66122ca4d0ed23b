-- uses: lanes
-- job, stream entry, the lane's interval in ms
-- Returns the channel type, the oldest wake's age in ms and a small shelf's devices, or nothing if the
-- entry is not ours to begin.
local job, entry, interval = take(), take(), tonumber(take())
local stream = root .. 'jobs:' .. service_of(job)
if #call('XRANGE', stream, entry, entry) == 0 then return false end
-- Around a failover both servers can hand out one entry. It belongs to whoever began it first.
if call('HEXISTS', root .. 'running', job .. ':' .. entry) == 1 then return false end
local pending = call('HGET', root .. 'pending', job)
if not pending then
  call('XACK', stream, GROUP, entry)
  call('XDEL', stream, entry)
  return false
end

call('HDEL', root .. 'pending', job)
call('HSET', root .. 'running', job .. ':' .. entry, pending)
call('HSET', root .. 'begun-on', job .. ':' .. entry, server_run())
call('HSET', root .. 'newest', job, entry)
if interval > 0 then call('SET', root .. 'busy:' .. job, 1, 'PX', interval) end
-- This fan-out reaches every device, so it supersedes the retries of earlier ones.
if call('HDEL', keyed .. 'owed-wakes', job) == 1 then
  call('UNLINK', keyed .. 'owed:' .. job)
  call('ZREM', keyed .. 'owing:' .. service_of(job), job)
end
local channel_type, since = string.match(pending, '(%S+) (%S+)')
-- For a few devices a second round trip is most of the delay. For many, copying them through Lua costs more.
local FEW = 50
local devices = keyed .. 'devices:' .. string.match(job, '(.*):')
return {channel_type, now - since, call('HLEN', devices) <= FEW and call('HGETALL', devices)}
