-- ARGV: key prefix, ID. Returns the task's state, score, message and result, or nothing.
local prefix, id = ARGV[1], ARGV[2]
local state, msg, result = unpack(redis.call("HMGET", prefix .. "t:" .. id, "state", "msg", "result"))
if not state then return {} end
local score = state ~= "pending" and state ~= "active" and redis.call("ZSCORE", prefix .. state, id)
return { state, score or "", msg or "", result or "" }
