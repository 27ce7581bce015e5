-- The rules of online status, for sessions whose group is a user.
-- key('seen', user) is the time at which the user was last seen, negated while they are online.
-- `due` holds the times at which users go offline, unless they have a session by then.
local function rules(now, key, report, settings)
  local due, batch = key('due', ''), 256

  local function appear(user, is_repair)
    local before = tonumber(redis.call('SET', key('seen', user), -now, 'GET')) or 0
    if before >= 0 and not is_repair then report('joined', user, '0:', 7) end
  end

  local function changed(kind, user, _, outcome, is_repair)
    if kind == 'joined' then return appear(user, is_repair) end
    if outcome < 7 then return end
    local before = tonumber(redis.call('GET', key('seen', user))) or 0
    -- The user was erased while connected.
    if before >= 0 then return end
    local seen = kind == 'expired' and now - settings.lease or now
    redis.call('SET', key('seen', user), math.min(before, -seen))
    redis.call('ZADD', due, 'GT', now + settings.grace, user)
  end

  local function touched(user)
    appear(user, false)
    redis.call('ZADD', due, 'GT', now + settings.ttl, user)
  end

  local function tick(steady)
    -- After an outage, the joins and polls that waited on other nodes come first.
    if steady < 2000 then return false end
    local users = redis.call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, batch)
    for _, user in ipairs(users) do
      redis.call('ZREM', due, user)
      local seen = -(tonumber(redis.call('GET', key('seen', user))) or 0)
      if seen > 0 and redis.call('EXISTS', key('users', user)) == 0 then
        redis.call('SET', key('seen', user), seen, 'PX', settings.keep)
        report('left', user, string.format('0:%d', seen), 7)
      end
    end
    return #users == batch
  end

  return { changed = changed, touched = touched, tick = tick }
end
