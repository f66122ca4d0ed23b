-- Devices and their counts. records.py has the layout of a record.
local CREATED, REFRESHED, ACCEPTED, HEADER = 1, 3, 5, 11

local function day(record, at) return string.byte(record, at) * 256 + string.byte(record, at + 1) end

local function count_unproven(shelf, change)
  if tonumber(call('ZINCRBY', keyed .. 'unproven', change, shelf)) <= 0 then
    call('ZREM', keyed .. 'unproven', shelf)
  end
end

local function count(shelf, record, change)
  call('INCRBY', keyed .. 'total', change)
  local left = call('HINCRBY', keyed .. 'counts', shelf, change)
  if left == 0 then
    call('HDEL', keyed .. 'counts', shelf)
    call('ZREM', keyed .. 'oldest', shelf)
  elseif left == 1 then
    call('SADD', root .. 'services', string.sub(shelf, 6))
  end
  if day(record, ACCEPTED) == 0 then count_unproven(shelf, change) end
end

local function remove(shelf, id, record)
  call('HDEL', keyed .. 'devices:' .. shelf, id)
  count(shelf, record, -1)
end

-- The masked time of a device's last registration, or minus that of its unregistration. It is kept for
-- twice the time that an unregistration may be off, which is as long as a replay of one can pass.
local ORDER_SPAN = 240000
local order, older_order = generations(keyed .. 'order:', ORDER_SPAN)
local function last_word(id)
  return tonumber(call('HGET', order, id) or call('HGET', older_order, id) or 0)
end
