-- Renews a node's lease on one partition, applies its joins and leaves, and may reap a dead node.
-- It follows a definition of rules(now, key, report, settings), which gives what to do when a session has
-- `changed`, and optionally when a group is `touched` and at each `tick`.
-- KEYS[1]: the partition's leases. Its other keys start with the same text, and so share its slot.
-- ARGV: node, step, lease in ms, ms for which the node has been steady, the rules' settings, and then for
-- each write: 'join', 'leave' or 'touch', '1' for a repair, number, group, session.
-- Returns nil if the node must resynchronise, else {more to do, reports}.
local leases, node, step = KEYS[1], ARGV[1], tonumber(ARGV[2])
local lease, steady = tonumber(ARGV[3]), tonumber(ARGV[4])
local function key(kind, name) return leases .. ':' .. kind .. ':' .. name end

-- A step's reports stay in `untold` until its node has passed them on.
local function untold(owner)
  local packed = redis.call('HGET', key('node', owner), 'untold')
  return packed and cmsgpack.unpack(packed) or {}
end

local last_step = tonumber(redis.call('HGET', key('node', node), 'step'))
-- The answer to this very step was lost on its way.
if last_step == step then return { 1, untold(node) } end
if last_step ~= step - 1 then return false end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZADD', leases, now + lease, node)

local reports = {}
local function report(kind, group, session, outcome)
  reports[#reports + 1] = { kind, group, session, outcome, now }
end
local on = rules(now, key, report, cjson.decode(ARGV[5]))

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

for i = 6, #ARGV, 5 do
  local verb, is_repair, number, group = ARGV[i], ARGV[i + 1] == '1', ARGV[i + 2], ARGV[i + 3]
  if verb == 'touch' then
    on.touched(group)
  elseif verb == 'join' then
    local outcome = join(number, group, ARGV[i + 4])
    if outcome > 0 then on.changed('joined', group, ARGV[i + 4], outcome, is_repair) end
  else
    local outcome, session = leave(node, number, group)
    if outcome > 0 then on.changed('left', group, session, outcome, is_repair) end
  end
end

-- After an outage of Redis every lease looks expired, so the others get a lease's time to return.
local dead = steady >= lease and redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, 1)[1]
if dead then
  for _, inherited in ipairs(untold(dead)) do reports[#reports + 1] = inherited end
  -- If the node was only cut off, this tells it that its sessions were reported gone.
  redis.call('DEL', key('node', dead))
  redis.call('HSET', key('node', dead), 'reaped', 1)
  redis.call('EXPIRE', key('node', dead), 86400)
  local held = redis.call('HRANDFIELD', key('held', dead), 256, 'WITHVALUES')
  for i = 1, #held, 2 do
    local outcome, session = leave(dead, held[i], held[i + 1])
    if outcome > 0 then on.changed('expired', held[i + 1], session, outcome, false) end
  end
  if redis.call('EXISTS', key('held', dead)) == 0 then redis.call('ZREM', leases, dead) end
end
local is_behind = on.tick and on.tick(steady)

redis.call('HSET', key('node', node), 'step', ARGV[2], 'untold', cmsgpack.pack(reports), 'reaped', 0)
return { (dead or is_behind) and 1 or 0, reports }
