-- The moves out of the active state, which the scripts below share.

local function deactivate(prefix, id)
  redis.call("HDEL", prefix .. "t:" .. id, "owner", "pending_since")
  redis.call("ZREM", prefix .. "lease", id)
  redis.call("LREM", prefix .. "active", 0, id)
end

-- requeue puts a task at the front of its queue.
local function requeue(prefix, id)
  deactivate(prefix, id)
  redis.call("HSET", prefix .. "t:" .. id, "state", "pending")
  redis.call("RPUSH", prefix .. "pending", id)
end

local function varint(n)
  if n < 128 then return string.char(n) end
  return string.char(n % 128 + 128) .. varint(math.floor(n / 128))
end

-- archive appends the message's fields error_msg (7) and last_failed_at (11).
local function archive(prefix, id, now, reason)
  local key = prefix .. "t:" .. id
  local msg = redis.call("HGET", key, "msg") .. "\58" .. varint(#reason) .. reason .. "\88" .. varint(now)
  deactivate(prefix, id)
  redis.call("HDEL", key, "crashes", "postponed_since")
  redis.call("HSET", key, "state", "archived", "msg", msg)
  redis.call("ZADD", prefix .. "archived", now, id)
end

