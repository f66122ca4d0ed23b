-- A job is `<tag>:<service>:<lane>`. While it is a field of `pending`, it is either in `due` or an entry
-- of its service's stream that no relay has begun, never both; so no queue outgrows the jobs.
local GROUP = 'relays'

local function service_of(job) return string.match(job, '^[^:]+:([^:]+)') end

local function open_stream(service)
  local stream = root .. 'jobs:' .. service
  if call('EXISTS', stream) == 0 then call('XGROUP', 'CREATE', stream, GROUP, '0', 'MKSTREAM') end
  return stream
end

local function enqueue(job) call('XADD', open_stream(service_of(job)), '*', 'job', job) end

-- Returns whether the job has to wait for its lane to be quiet.
local function schedule(job)
  local wait = call('PTTL', root .. 'busy:' .. job)
  if wait > 0 then call('ZADD', root .. 'due', int(now + wait), job) else enqueue(job) end
  return wait > 0
end

-- Names the server process. Another one may lack the last writes, and gives a scan's cursor no meaning.
local function server_run()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end
