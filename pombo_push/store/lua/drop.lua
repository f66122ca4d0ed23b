-- uses: lanes
-- Deletes everything under the caller's key, unless that is the store's key.
if call('HGET', KEYS[1], 'key') == ARGV[1] then return redis.error_reply('WRONGKEY this key is in use') end
for _, shelf in ipairs(call('HKEYS', keyed .. 'counts')) do call('UNLINK', keyed .. 'devices:' .. shelf) end
for _, job in ipairs(call('HKEYS', keyed .. 'owed-wakes')) do
  call('UNLINK', keyed .. 'owed:' .. job, keyed .. 'owing:' .. service_of(job))
end
for _, name in ipairs({'counts', 'total', 'unproven', 'oldest', 'eviction', 'owed-wakes'}) do call('UNLINK', keyed .. name) end
