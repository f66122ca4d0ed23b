-- uses:
-- format
if call('EXISTS', KEYS[1]) == 1 then return claim(take()) end
