-- Recovers the tasks of an instance that is known to have died, in any queue, and
-- forestalls an exchange of its that has yet to run.
-- ARGV: the instance, now. Returns tasks recovered, tasks archived.
local mark, now = ARGV[1] .. "/", tonumber(ARGV[2])
for _, queue in ipairs(redis.call("SMEMBERS", "asynq:queues")) do
  local prefix = "asynq:{" .. queue .. "}:"
  for _, id in ipairs(redis.call("LRANGE", prefix .. "active", 0, -1)) do
    local owner = redis.call("HGET", prefix .. "t:" .. id, "owner")
    if owner and owner:sub(1, #mark) == mark then crashed(prefix, id, now) end
  end
end
redis.pcall("SET", "lastcall:disowned:" .. ARGV[1], "", "EX", 300) -- a full Redis may refuse
return { recovered, archived }
