-- uses: shelves lanes owed
-- job, wake, stream entry ('' for retries), id length, the standing of a device that accepted today,
-- the ids that accepted and the ids that are no longer owed (each joined), then (kind, id, a, b)*:
--   retry:  delay in ms, attempts
--   strike: nonce of the record that failed, new standing
--   remove: nonce of the record that failed, masked time after which a registration saves it (0: none)
-- Returns the number of devices removed.
local job, wake, entry, id_bytes, standing = take(), take(), take(), tonumber(take()), take()
local shelf = string.match(job, '(.*):')
local devices, owed = keyed .. 'devices:' .. shelf, keyed .. 'owed:' .. job

local function each_id(ids, visit)
  for at = 1, #ids, id_bytes do visit(string.sub(ids, at, at + id_bytes - 1)) end
end

local function set_standing(id, record, new)
  call('HSET', devices, id, string.sub(record, 1, ACCEPTED - 1) .. new .. string.sub(record, HEADER + 1))
end

-- A newer fan-out of this job has the last word on what is owed.
local newest = call('HGET', root .. 'newest', job) == entry
local same_wake = call('HGET', keyed .. 'owed-wakes', job) == wake
local function ours(id)
  if entry ~= '' then return newest end
  return same_wake and call('ZSCORE', owed, id)
end

-- A registration that came while the push was under way outranks the push's result.
local function unchanged(id, nonce)
  local record = call('HGET', devices, id)
  return record and string.sub(record, HEADER + 1, HEADER + #nonce) == nonce and record
end

local proven = 0
each_id(take(), function(id)
  local record = call('HGET', devices, id)
  if not record then return end
  if day(record, ACCEPTED) == 0 then proven = proven + 1 end
  set_standing(id, record, standing)
end)
if proven > 0 then count_unproven(shelf, -proven) end

each_id(take(), function(id) if ours(id) then call('ZREM', owed, id) end end)

local removed, owes = 0, false
while more() do
  local kind, id, a, b = take(), take(), take(), take()
  if kind == 'retry' then
    if ours(id) then
      call('ZADD', owed, int((now + a) * ATTEMPTS + b), id)
      owes = true
    end
  else
    local record = unchanged(id, a)
    if record and kind == 'strike' then
      set_standing(id, record, string.sub(record, ACCEPTED, ACCEPTED + 1) .. b)
    elseif record and (b == '0' or last_word(id) <= tonumber(b)) then
      remove(shelf, id, record)
      removed = removed + 1
    end
  end
end
if owes then call('HSET', keyed .. 'owed-wakes', job, wake) end
if owes or entry == '' then index_owed(job) end
return removed
