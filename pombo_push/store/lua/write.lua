-- uses: shelves seen
-- format ('' for a copy that is not the store yet), relay, number, last number acknowledged, capacity, then (shelf, id, record, fingerprint, masked time)*
-- Returns the mark found, and a letter of `Written` for each row.
local format = take()
local refusal = format ~= '' and claim(format)
if refusal then return refusal end
local found = mark(take(), take(), take())
local room = tonumber(take()) - tonumber(call('GET', keyed .. 'total') or 0)

local ORDER_CAP, EVICTION_SCANS = 50000, 20
local order_room = ORDER_CAP - call('HLEN', order)

local function note_order(id, masked_time)
  order_room = order_room - 1
  -- Once we forget an order, no unregistration can be told from a replay, so none is honoured.
  if order_room < 0 then call('HSET', order, 'full', 1) else call('HSET', order, id, int(masked_time)) end
end

-- The shelf with the most unproven devices is where a flood went.
local scans_left = EVICTION_SCANS
local function evict()
  local shelf = call('ZREVRANGE', keyed .. 'unproven', 0, 0)[1]
  while shelf and scans_left > 0 do
    local from = call('HGET', keyed .. 'eviction', shelf) or '0'
    local page = call('HSCAN', keyed .. 'devices:' .. shelf, from, 'COUNT', 10)
    call('HSET', keyed .. 'eviction', shelf, page[1])
    for i = 1, #page[2], 2 do
      if day(page[2][i + 1], ACCEPTED) == 0 then
        remove(shelf, page[2][i], page[2][i + 1])
        return true
      end
    end
    scans_left = scans_left - 1
  end
  return false
end

local function merge(old, new)
  local function pick(at, newer_wins)
    local winner = (day(new, at) >= day(old, at)) == newer_wins and new or old
    return string.sub(winner, at, at + 1)
  end
  local latest = day(new, REFRESHED) >= day(old, REFRESHED) and new or old
  return pick(CREATED, false) .. pick(REFRESHED, true) .. pick(ACCEPTED, true) .. string.sub(latest, ACCEPTED + 2)
end

local function register(shelf, id, record, masked_time, may_evict)
  if masked_time > 0 then
    local last = last_word(id)
    if -last > masked_time then return 's' end
    if masked_time > last then note_order(id, masked_time) end
  end
  local devices = keyed .. 'devices:' .. shelf
  local old = call('HGET', devices, id)
  if old then
    if day(old, ACCEPTED) == 0 and day(record, ACCEPTED) > 0 then count_unproven(shelf, -1) end
    call('HSET', devices, id, merge(old, record))
    return 'r'
  end
  if room > 0 then room = room - 1 elseif not (may_evict and evict()) then return 'f' end
  call('HSET', devices, id, record)
  call('ZADD', keyed .. 'oldest', 'LT', day(record, REFRESHED), shelf)
  count(shelf, record, 1)
  return 'a'
end

local function unregister(shelf, id, masked_time)
  if math.abs(last_word(id)) > masked_time or last_word('full') > 0 then return 's' end
  note_order(id, -masked_time)
  local old = call('HGET', keyed .. 'devices:' .. shelf, id)
  if not old then return '0' end
  remove(shelf, id, old)
  room = room + 1
  return 'x'
end

local results = {}
while more() do
  local shelf, id, record, fingerprint, masked_time = take(), take(), take(), take(), tonumber(take())
  scans_left = scans_left + 2
  if is_duplicate(fingerprint) then
    results[#results + 1] = 'd'
  elseif record == '' then
    results[#results + 1] = unregister(shelf, id, masked_time)
  else
    -- An import has no fingerprint, and must not push out the rows that it has just brought.
    results[#results + 1] = register(shelf, id, record, masked_time, fingerprint ~= '')
  end
end
call('PEXPIRE', order, 2 * ORDER_SPAN - now % ORDER_SPAN)
call('PEXPIRE', seen, 2 * SEEN_SPAN)
return {found, table.concat(results)}
