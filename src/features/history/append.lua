-- Appends a batch. For each publication, KEYS has a position, a log and perhaps an idempotency key, and
-- ARGV the log's size, its TTL in ms, the key's TTL in seconds ('' without one) and the publication.
-- Returns an epoch and an offset for each. A negative offset is that of an earlier call with the same key.
local touched, reply, k = {}, {}, 1
for i = 2, #ARGV, 4 do
  local position, log, key = KEYS[k], KEYS[k + 1], ARGV[i + 2] ~= '' and KEYS[k + 2]
  k = k + (key and 3 or 2)
  local first = key and redis.call('GET', key)
  local epoch, offset
  if first then
    epoch, offset = string.match(first, '(%S*) (%d+)')
    offset = -tonumber(offset)
  else
    local channel = touched[position]
    if not channel then
      epoch, offset = head(position, log)
      channel = { epoch, offset, log, ARGV[i + 1] }
      touched[position] = channel
    end
    epoch, offset = channel[1], channel[2] + 1
    channel[2] = offset
    redis.call('XADD', log, 'MAXLEN', ARGV[i], digits(offset), 'p', ARGV[i + 3])
    if key then redis.call('SET', key, epoch .. ' ' .. digits(offset), 'EX', ARGV[i + 2]) end
  end
  reply[#reply + 1] = epoch
  reply[#reply + 1] = offset
end
for position, channel in pairs(touched) do
  save(position, channel[1], channel[2], tonumber(channel[4]))
  redis.call('PEXPIRE', channel[3], channel[4])
end
return reply
