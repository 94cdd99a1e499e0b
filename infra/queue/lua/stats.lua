-- Counts the tasks of every queue in Redis, and of those in ARGV after the time.
local names, seen, queues = redis.call("SMEMBERS", "asynq:queues"), {}, {}
for i = 2, #ARGV do table.insert(names, ARGV[i]) end

for _, name in ipairs(names) do
  if not seen[name] then
    seen[name] = true
    local prefix = "asynq:{" .. name .. "}:"
    local oldest = redis.call("LINDEX", prefix .. "pending", -1)
    table.insert(queues, {
      name = name,
      paused = redis.call("EXISTS", prefix .. "paused") == 1,
      pending = redis.call("LLEN", prefix .. "pending"),
      active = redis.call("LLEN", prefix .. "active"),
      scheduled = redis.call("ZCARD", prefix .. "scheduled"),
      retry = redis.call("ZCARD", prefix .. "retry"),
      archived = redis.call("ZCARD", prefix .. "archived"),
      oldest_seconds = math.max(0, ARGV[1] - (oldest and redis.call("HGET", prefix .. "t:" .. oldest, "pending_since") or math.huge) / 1e9),
    })
  end
end
return cjson.encode({ queues = queues, workers = redis.call("ZCOUNT", "asynq:servers", ARGV[1], "+inf") })
