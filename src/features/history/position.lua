-- Starts every history script. A channel's position is stored as "<replication ID> <epoch> <offset>".
-- ARGV[1] is an unused epoch.
local POSITION_TTL = 30 * 24 * 3600 * 1000
-- For a channel with no publication yet, which any client can make by naming it.
local UNUSED_TTL = 3600 * 1000

-- Redis takes a new replication ID whenever it starts or is promoted, which are the ways to lose a tail.
-- Nothing that survives can tell whether it did, so every position written under another ID is suspect.
local replication = redis.call('INFO', 'replication')
if not string.find(replication, 'role:master', 1, true) then
  return redis.error_reply('READONLY this server is a replica')
end
local server = string.match(replication, 'master_replid:(' .. string.rep('%x', 16) .. ')')

local function digits(number) return string.format('%d', number) end

local function save(position, epoch, offset, ttl)
  local kept = offset == 0 and UNUSED_TTL or POSITION_TTL + ttl
  redis.call('SET', position, server .. ' ' .. epoch .. ' ' .. digits(offset), 'PX', digits(kept))
end

local function head(position, log)
  local writer, epoch, offset = string.match(redis.call('GET', position) or '', '(%S+) (%S+) (%d+)')
  if writer == server then
    -- Nodes check the heads of the channels that they follow, which keeps those positions.
    if offset == '0' and redis.call('PTTL', position) < UNUSED_TTL / 2 then save(position, epoch, 0, 0) end
    return epoch, tonumber(offset)
  end
  if not offset then redis.call('DEL', log) end
  offset = tonumber(offset) or 0
  save(position, ARGV[1], offset, 0)
  return ARGV[1], offset
end

