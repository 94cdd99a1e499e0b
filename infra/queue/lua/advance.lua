-- For tests: brings the times of delayed tasks and retries nearer, and the ends of asynq.Unique's locks.
-- ARGV: the step in whole seconds, and in milliseconds.
for _, queue in ipairs(redis.call("SMEMBERS", "asynq:queues")) do
  for _, set in ipairs({ "scheduled", "retry" }) do
    local key = "asynq:{" .. queue .. "}:" .. set
    for _, id in ipairs(redis.call("ZRANGE", key, 0, -1)) do
      redis.call("ZINCRBY", key, -ARGV[1], id)
    end
  end
end
for _, lock in ipairs(redis.call("KEYS", "asynq:{*}:unique:*")) do
  local left = redis.call("PTTL", lock)
  if left > 0 then redis.call("PEXPIRE", lock, string.format("%.0f", left - ARGV[2])) end
end
return 0
