-- uses: shelves
-- shelf, then (id, header)*. A device whose header has changed since it was read stays; '' matches any.
local shelf, removed = take(), 0
while more() do
  local id, header = take(), take()
  local record = call('HGET', keyed .. 'devices:' .. shelf, id)
  if record and string.sub(record, 1, #header) == header then
    remove(shelf, id, record)
    removed = removed + 1
  end
end
return removed
