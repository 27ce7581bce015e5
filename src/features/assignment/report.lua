-- A node's heartbeat. KEYS[1]: the loads. A node's record is at a key that starts with the same text.
-- ARGV: node, URL, connections, capacity, how many of its assignments are settled, time to live in ms.
-- Returns how many assignments it has had in all.
local loads, node = KEYS[1], ARGV[1]
local record = loads .. ':' .. node
local assigned = tonumber(redis.call('HGET', record, 'assigned')) or 0
local load = ARGV[3] + math.max(assigned - ARGV[5], 0)
redis.call('HSET', record, 'url', ARGV[2], 'capacity', ARGV[4])
redis.call('PEXPIRE', record, ARGV[6])
redis.call('ZADD', loads, ranked(load, tonumber(ARGV[4])), node)

-- Requests remove a dead node only when it comes first.
local other = redis.call('ZRANDMEMBER', loads)
if redis.call('EXISTS', loads .. ':' .. other) == 0 then redis.call('ZREM', loads, other) end
return assigned
