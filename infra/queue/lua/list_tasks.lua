-- Reads a stretch of the tasks in one state.
-- ARGV: key prefix, state, whether to begin at the end that tasks are added to, offset, count.
-- Returns how many are in that state, then for each task its ID, its score and its message.
-- It stops early once it has read a few megabytes.
local prefix, state, newest = ARGV[1], ARGV[2], ARGV[3] == "1"
local first, last = tonumber(ARGV[4]), ARGV[4] + ARGV[5] - 1
local key, room, reply = prefix .. state, 2097152, {}

local function add(id, score)
  local msg = redis.call("HGET", prefix .. "t:" .. id, "msg") or ""
  table.insert(reply, id)
  table.insert(reply, score)
  table.insert(reply, msg)
  room = room - #msg
end

if state == "pending" or state == "active" then
  reply[1] = tostring(redis.call("LLEN", key))
  local ids = redis.call("LRANGE", key, newest and first or -last - 1, newest and last or -first - 1)
  for i = 1, #ids do
    if room > 0 then add(ids[newest and i or #ids + 1 - i], "") end
  end
else
  reply[1] = tostring(redis.call("ZCARD", key))
  local scored = redis.call(newest and "ZREVRANGE" or "ZRANGE", key, first, last, "WITHSCORES")
  for i = 1, #scored, 2 do
    if room > 0 then add(scored[i], scored[i + 1]) end
  end
end
return reply
