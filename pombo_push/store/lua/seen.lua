-- Fingerprints of recent messages, kept for at least a proof's life of three epochs. Past the cap a
-- duplicate is acted on again, which is harmless: wakes merge and registrations are idempotent.
local SEEN_SPAN, SEEN_CAP = 30000, 50000
local seen, older_seen = generations(root .. 'seen:', SEEN_SPAN)
local seen_room = SEEN_CAP - call('SCARD', seen)

local function is_duplicate(fingerprint)
  if fingerprint == '' then return false end
  if call('SISMEMBER', older_seen, fingerprint) == 1 then return true end
  if seen_room <= 0 then return call('SISMEMBER', seen, fingerprint) == 1 end
  seen_room = seen_room - 1
  return call('SADD', seen, fingerprint) == 0
end

-- Each relay numbers its writes. Finding an older number than it last wrote, it knows what Redis lost.
-- As a script's first write, this is also what a full Redis refuses, before anything has changed.
local function mark(relay, number, acknowledged)
  if relay == '' then return 0 end
  local found = call('GET', root .. 'mark:' .. relay) or '0'
  -- The older number stays until the relay shows that it has heard of it: this reply may be lost too.
  call('SET', root .. 'mark:' .. relay, tonumber(found) < tonumber(acknowledged) and found or number, 'EX', 3600)
  return tonumber(found)
end
