-- For tests: returns whether any task is running or due, and the earliest time of those that
-- wait for one, or 0.
local busy, earliest = 0, 0
for _, queue in ipairs(redis.call("SMEMBERS", "asynq:queues")) do
  local prefix = "asynq:{" .. queue .. "}:"
  local waiting = redis.call("EXISTS", prefix .. "pending") > redis.call("EXISTS", prefix .. "paused")
  if waiting or redis.call("EXISTS", prefix .. "active") == 1 then busy = 1 end
  for _, set in ipairs({ "scheduled", "retry" }) do
    local due = tonumber(redis.call("ZRANGE", prefix .. set, 0, 0, "WITHSCORES")[2])
    if due and (earliest == 0 or due < earliest) then earliest = due end
  end
end
return { busy, earliest }
