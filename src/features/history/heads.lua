-- KEYS: a position and a log for each channel. Returns an epoch and an offset for each.
local reply = {}
for k = 1, #KEYS, 2 do
  reply[k], reply[k + 1] = head(KEYS[k], KEYS[k + 1])
end
return reply
