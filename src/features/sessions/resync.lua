-- Starts a node's steps afresh on one partition, and says what Redis holds for it.
-- KEYS[1]: the partition's leases. ARGV: node, step, lease in ms.
-- Returns {1 if it was reaped, {number, group, ...}}.
local leases, node = KEYS[1], ARGV[1]
local state = leases .. ':node:' .. node
local time = redis.call('TIME')
redis.call('ZADD', leases, time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[3], node)
redis.call('HSET', state, 'step', ARGV[2])
redis.call('PERSIST', state)
return { tonumber(redis.call('HGET', state, 'reaped')) or 0, redis.call('HGETALL', leases .. ':held:' .. node) }
