-- Prepended to every script. KEYS[1] is the meta hash; ARGV[1] is the caller's key check.
-- Every key shares the meta key's hash tag, so a script is atomic on Redis Cluster too.
local call = redis.call
local root = string.sub(KEYS[1], 1, -5)
-- Whatever depends on the relay key lives under its check, so that rekeying can build beside it.
local keyed = root .. ARGV[1] .. ':'
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local cursor = 1
local function take()
  cursor = cursor + 1
  return ARGV[cursor]
end
local function more() return cursor < #ARGV end

-- Lua writes large numbers with an exponent, which Redis refuses where it wants an integer.
local function int(number) return string.format('%.0f', number) end

-- An empty Redis, new or wiped, is claimed. One that belongs to another key is left alone.
local function claim(format)
  local meta = call('HMGET', KEYS[1], 'format', 'key')
  if not meta[1] then
    call('HSET', KEYS[1], 'format', format, 'key', ARGV[1])
  elseif meta[1] ~= format then
    return redis.error_reply('WRONGFORMAT ' .. meta[1])
  elseif meta[2] ~= ARGV[1] then
    return redis.error_reply('WRONGKEY the store has another key')
  end
end

-- A short memory is two generations of one key, each expiring after two spans.
local function generations(name, span)
  local generation = math.floor(now / span)
  return name .. int(generation), name .. int(generation - 1)
end
