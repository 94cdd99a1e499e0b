-- Counts the tasks of every queue in Redis, and of those in ARGV after the time.
-- Returns the counts as JSON, then the message of each live server.
local names, seen, queues = redis.call("SMEMBERS", "asynq:queues"), {}, {}
for i = 2, #ARGV do table.insert(names, ARGV[i]) end

-- A task that was handed back, or retried by an Inspector, has no time of its
-- arrival. Its wait counts from when it is first seen at the front.
local function waited(prefix)
  local id = redis.call("LINDEX", prefix .. "pending", -1)
  if not id then return 0 end
  local since = redis.call("HGET", prefix .. "t:" .. id, "pending_since")
  if since then return math.max(0, ARGV[1] - since / 1e9) end
  if redis.call("EXISTS", prefix .. "t:" .. id) == 1 then
    redis.pcall("HSET", prefix .. "t:" .. id, "pending_since", string.format("%.0f", ARGV[1] * 1e9))
  end
  return 0
end

for _, name in ipairs(names) do
  if not seen[name] then
    seen[name] = true
    local prefix = "asynq:{" .. name .. "}:"
    table.insert(queues, {
      name = name,
      paused = redis.call("EXISTS", prefix .. "paused") == 1,
      pending = redis.call("LLEN", prefix .. "pending"),
      active = redis.call("LLEN", prefix .. "active"),
      scheduled = redis.call("ZCARD", prefix .. "scheduled"),
      retry = redis.call("ZCARD", prefix .. "retry"),
      archived = redis.call("ZCARD", prefix .. "archived"),
      oldest_seconds = waited(prefix),
    })
  end
end

local servers = redis.call("ZRANGEBYSCORE", "asynq:servers", ARGV[1], "+inf")
local reply = { cjson.encode({ queues = queues, workers = #servers }) }
for _, key in ipairs(servers) do table.insert(reply, redis.call("GET", key) or "") end
return reply
