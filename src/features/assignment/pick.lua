-- Assigns one client. KEYS[1]: the loads. Returns the URL of the least loaded node, or nil.
local loads = KEYS[1]
while true do
  local node, score = unpack(redis.call('ZRANGE', loads, 0, 0, 'WITHSCORES'))
  if not node then return false end
  local record = loads .. ':' .. node
  local url, capacity = unpack(redis.call('HMGET', record, 'url', 'capacity'))
  if url then
    redis.call('HINCRBY', record, 'assigned', 1)
    redis.call('ZADD', loads, ranked(score % BOOKED + 1, tonumber(capacity)), node)
    return url
  end
  redis.call('ZREM', loads, node)
end
