-- Goes before a script with which asynq settles a task, so that it runs once,
-- and not for a task that has since gone to another worker.
local fenceToken, fenceKey = table.remove(ARGV), table.remove(ARGV)
if redis.call("HGET", fenceKey, "owner") ~= fenceToken then return 0 end
redis.call("HDEL", fenceKey, "owner", "pending_since", "crashes", "postponed_since")
