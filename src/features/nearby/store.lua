-- Stores each user's record unless a later one is there.
-- KEYS: the users' keys. ARGV: a record and its TTL in milliseconds for each.
-- Returns what the cells must learn: for each stored record that is shared with everyone or displaced one
-- that was, its index from 0 and the record before it.
local HEADER, EVERYONE = '>BBi8i8', 2
local public = {}
for index, key in ipairs(KEYS) do
    local record, old = ARGV[2 * index - 1], redis.call('GET', key)
    local _, audience, consent, at = struct.unpack(HEADER, record)
    local old_audience, old_consent, old_at = 0, 0, 0
    if old then
        _, old_audience, old_consent, old_at = struct.unpack(HEADER, old)
    end
    if consent > old_consent or (consent == old_consent and at >= old_at) then
        redis.call('SET', key, record, 'PX', ARGV[2 * index])
        if audience == EVERYONE or old_audience == EVERYONE then
            public[#public + 1] = { index - 1, old or '' }
        end
    end
end
return public
