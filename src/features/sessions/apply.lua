-- Renews a node's lease on one partition, applies its joins and leaves, and may reap a dead node.
-- KEYS[1]: the partition's leases. Its other keys start with the same text, and so share its slot.
-- ARGV: node, step, lease in ms, '1' to reap, then for each change: number, group, session ('' to leave).
-- Returns nil if the node must resynchronise, else {time, more to reap, outcomes, reaped sessions}.
local leases, node, step = KEYS[1], ARGV[1], tonumber(ARGV[2])
local function key(kind, name) return leases .. ':' .. kind .. ':' .. name end

local state = redis.call('HMGET', key('node', node), 'step', 'reply')
-- The answer to this very step was lost on its way.
if tonumber(state[1]) == step then return cmsgpack.unpack(state[2]) end
if tonumber(state[1]) ~= step - 1 then return false end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZADD', leases, now + ARGV[3], node)

local function user_of(session)
  local length, start = string.match(session, '^(%d+):()')
  return string.sub(session, start, start + length - 1)
end

-- An outcome is 0 for no change, else 1, plus 2 if the user came or went, plus 4 if the group did.
local function join(number, group, session)
  local users = key('users', group)
  if redis.call('HSETNX', key('group', group), node .. ':' .. number, session) == 0 then return 0 end
  redis.call('HSET', key('held', node), number, group)
  if redis.call('HINCRBY', users, user_of(session), 1) > 1 then return 1 end
  return redis.call('HLEN', users) > 1 and 3 or 7
end

local function leave(owner, number, group)
  local sessions, users, id = key('group', group), key('users', group), owner .. ':' .. number
  redis.call('HDEL', key('held', owner), number)
  local session = redis.call('HGET', sessions, id)
  if not session then return 0 end
  redis.call('HDEL', sessions, id)
  local user = user_of(session)
  if redis.call('HINCRBY', users, user, -1) > 0 then return 1, session end
  redis.call('HDEL', users, user)
  return redis.call('HLEN', users) > 0 and 3 or 7, session
end

local outcomes, reaped, more = {}, {}, 0
for i = 5, #ARGV, 3 do
  if ARGV[i + 2] == '' then
    outcomes[#outcomes + 1] = leave(node, ARGV[i], ARGV[i + 1])
  else
    outcomes[#outcomes + 1] = join(ARGV[i], ARGV[i + 1], ARGV[i + 2])
  end
end

local dead = ARGV[4] == '1' and redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, 1)[1]
if dead then
  more = 1
  -- If the node was only cut off, this tells it that its sessions were reported gone.
  redis.call('DEL', key('node', dead))
  redis.call('HSET', key('node', dead), 'reaped', 1)
  redis.call('EXPIRE', key('node', dead), 86400)
  local held = redis.call('HRANDFIELD', key('held', dead), 256, 'WITHVALUES')
  for i = 1, #held, 2 do
    local outcome, session = leave(dead, held[i], held[i + 1])
    if session then reaped[#reaped + 1] = { held[i + 1], session, outcome } end
  end
  if redis.call('EXISTS', key('held', dead)) == 0 then redis.call('ZREM', leases, dead) end
end

local reply = { now, more, outcomes, reaped }
redis.call('HSET', key('node', node), 'step', ARGV[2], 'reply', cmsgpack.pack(reply), 'reaped', 0)
return reply
