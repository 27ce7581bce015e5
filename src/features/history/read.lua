-- Reads a page. KEYS: position, log. ARGV[2..4]: the first offset wanted, how many at most, and 1 to go
-- forwards or -1 to go back. Returns the epoch, the head, the first offset found and the publications.
local epoch, top = head(KEYS[1], KEYS[2])
local from, most, step = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local command, bound = 'XRANGE', '+'
if step < 0 then command, bound, from = 'XREVRANGE', '-', math.min(from, top) end

local first, publications, bytes = 0, {}, 0
while #publications < most and bytes < 1000000 and from >= 1 and from <= top do
  local entries = redis.call(command, KEYS[2], digits(from), bound, 'COUNT', math.min(most - #publications, 128))
  if #entries == 0 then break end
  if first == 0 then first = tonumber(string.match(entries[1][1], '%d+')) end
  for _, entry in ipairs(entries) do
    publications[#publications + 1] = entry[2][2]
    bytes = bytes + #entry[2][2]
  end
  from = first + step * #publications
end
return { epoch, top, first, publications }
