-- Ends a stream entry. Unless its fan-out finished on the server on which it began, the job is scheduled again.
local function close(job, entry, finished)
  local stream = root .. 'jobs:' .. service_of(job)
  call('XACK', stream, GROUP, entry)
  if call('XDEL', stream, entry) == 0 then return end
  local wake = call('HGET', root .. 'running', job .. ':' .. entry)
  call('HDEL', root .. 'running', job .. ':' .. entry)
  local begun_on = call('HGET', root .. 'begun-on', job .. ':' .. entry)
  call('HDEL', root .. 'begun-on', job .. ':' .. entry)
  local newest = call('HGET', root .. 'newest', job) == entry
  if newest then call('HDEL', root .. 'newest', job) end
  if finished and begun_on == server_run() then return end
  if not wake then
    if call('HEXISTS', root .. 'pending', job) == 1 then enqueue(job) end
  elseif newest and call('HSETNX', root .. 'pending', job, wake) == 1 then
    schedule(job)
  end
end

local MANY = 100000

local function streams_of(services)
  local streams = {}
  for _, service in ipairs(services) do
    if call('EXISTS', root .. 'jobs:' .. service) == 1 then streams[#streams + 1] = root .. 'jobs:' .. service end
  end
  return streams
end

local function take_back(stream, claims)
  for _, claimed in ipairs(claims) do
    local entry = call('XRANGE', stream, claimed[1], claimed[1])[1]
    if entry then close(entry[2][2], claimed[1], false) else call('XACK', stream, GROUP, claimed[1]) end
  end
end

-- Every start of a relay has a new consumer name, so the old ones must go.
local function forget(relay, streams)
  for _, stream in ipairs(streams) do
    take_back(stream, call('XPENDING', stream, GROUP, '-', '+', MANY, relay))
    call('XGROUP', 'DELCONSUMER', stream, GROUP, relay)
  end
  call('ZREM', root .. 'relays', relay)
end
