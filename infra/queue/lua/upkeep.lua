-- Moves due tasks to pending, and recovers those of dead workers.
-- ARGV: now, now in ns, whether to recover, whether to audit, then the queues.
-- Returns whether more are due, tasks recovered, tasks archived.
local now, recovering, auditing = tonumber(ARGV[1]), ARGV[3] == "1", ARGV[4] == "1"
local BATCH, LEASE, GRACE = 1000, 30, 5
local more = 0

-- asynq rounds due times down to the second, so a task is due only once its
-- second is over.
local function forward(prefix, set)
  local ids = redis.call("ZRANGEBYSCORE", prefix .. set, "-inf", now - 1, "LIMIT", 0, BATCH)
  if #ids == 0 then return end
  if #ids == BATCH then more = 1 end
  redis.call("ZREM", prefix .. set, unpack(ids))
  for _, id in ipairs(ids) do
    local key = prefix .. "t:" .. id
    local task = redis.call("HMGET", key, "state", "group")
    if task[2] and task[2] ~= "" then
      redis.call("HSET", key, "state", "aggregating")
      redis.call("ZADD", prefix .. "g:" .. task[2], now, id)
    elseif task[1] then
      redis.call("HSET", key, "state", "pending", "pending_since", ARGV[2])
      redis.call("LPUSH", prefix .. "pending", id)
    end
  end
end

-- audit makes sure that every active task has a lease that will run out. A
-- live owner goes on extending it.
local function audit(prefix)
  for _, id in ipairs(redis.call("LRANGE", prefix .. "active", 0, -1)) do
    local expiry = tonumber(redis.call("ZSCORE", prefix .. "lease", id))
    if not expiry or expiry > now + LEASE + 2 then
      redis.call("ZREM", prefix .. "lease", id) -- first, for a Redis that is full
      redis.call("ZADD", prefix .. "lease", now + LEASE - 2 * GRACE, id)
    end
  end
end

local function recover(prefix)
  for _, id in ipairs(redis.call("ZRANGEBYSCORE", prefix .. "lease", "-inf", now - GRACE, "LIMIT", 0, BATCH)) do
    local key = prefix .. "t:" .. id
    if redis.call("HGET", key, "state") == "active" and redis.call("HEXISTS", key, "msg") == 1 then
      crashed(prefix, id, now)
    else
      deactivate(prefix, id)
    end
  end
end

for i = 5, #ARGV do
  local prefix = "asynq:{" .. ARGV[i] .. "}:"
  if redis.call("EXISTS", prefix .. "scheduled", prefix .. "retry", prefix .. "active", prefix .. "lease") > 0 then
    forward(prefix, "scheduled")
    forward(prefix, "retry")
    if auditing then audit(prefix) end
    if recovering then recover(prefix) end
  end
end
if auditing then redis.pcall("SADD", "asynq:queues", unpack(ARGV, 5)) end -- Redis may have come back empty
return { more, recovered, archived }
