-- Returns a task with no attempt spent: at once, or after a delay. One that has
-- been postponed for longer than the patience is archived with the reason.
-- ARGV: key prefix, id, token, now, delay, patience, reason.
local prefix, id, now, delay = ARGV[1], ARGV[2], tonumber(ARGV[4]), tonumber(ARGV[5])
local key = prefix .. "t:" .. id
if redis.call("HGET", key, "owner") ~= ARGV[3] then return 0 end
if delay == 0 then
  requeue(prefix, id)
  return 1
end

deactivate(prefix, id)
redis.call("HSETNX", key, "postponed_since", now)
if now - tonumber(redis.call("HGET", key, "postponed_since")) >= tonumber(ARGV[6]) then
  archive(prefix, id, now, ARGV[7])
else
  redis.call("HSET", key, "state", "scheduled")
  redis.call("ZADD", prefix .. "scheduled", now + delay, id)
end
return 1
