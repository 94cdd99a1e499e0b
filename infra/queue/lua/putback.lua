-- Returns a task with no attempt spent: at once, or after a delay. One that has
-- been postponed for longer than the patience is archived with the reason.
-- ARGV: key prefix, id, token, now, delay, patience, reason.
local prefix, id, now, delay = ARGV[1], ARGV[2], tonumber(ARGV[4]), tonumber(ARGV[5])
local key, patience = prefix .. "t:" .. id, tonumber(ARGV[6])
if redis.call("HGET", key, "owner") ~= ARGV[3] then return 0 end
if delay == 0 then
  requeue(prefix, id)
  return 1
end

deactivate(prefix, id)
if patience > 0 then redis.call("HSETNX", key, "postponed_since", now) end
if patience > 0 and now - redis.call("HGET", key, "postponed_since") >= patience then
  archive(prefix, id, now, ARGV[7])
else
  redis.call("HSET", key, "state", "scheduled")
  redis.call("ZADD", prefix .. "scheduled", now + delay, id)
end
return 1
