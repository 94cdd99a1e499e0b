-- Stores a batch of tasks as asynq's enqueue and schedule scripts would.
-- ARGV: now in ns, a token for this batch, then for each task: queue, id,
-- message, due time (0 for now), unique key ("" for none) and its TTL.
-- Returns for each task 1, or 0 if its ID is taken, or -1 if it is a duplicate.
local now, token = ARGV[1], ARGV[2]
local results, pending = {}, {}

for i = 3, #ARGV, 6 do
  local queue, id, msg, due, unique = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], ARGV[i + 4]
  local prefix = "asynq:{" .. queue .. "}:"
  local key, mark, result = prefix .. "t:" .. id, token .. i, 1
  pending[queue] = pending[queue] or {}

  if redis.call("EXISTS", key) == 1 then
    -- The mark tells a batch that is sent again from another task with this ID.
    result = redis.call("HGET", key, "mark") == mark and 1 or 0
    if result == 0 and unique ~= "" and redis.call("EXISTS", unique) == 1 then result = -1 end
  elseif unique ~= "" and not redis.call("SET", unique, id, "NX", "EX", ARGV[i + 5]) then
    result = -1
  else
    if due == "0" then
      redis.call("HSET", key, "state", "pending", "pending_since", now, "mark", mark, "msg", msg)
      table.insert(pending[queue], id)
    else
      redis.call("HSET", key, "state", "scheduled", "mark", mark, "msg", msg)
      redis.call("ZADD", prefix .. "scheduled", due, id)
    end
    if unique ~= "" then redis.call("HSET", key, "unique_key", unique) end
  end
  results[#results + 1] = result
end

for queue, ids in pairs(pending) do
  redis.call("SADD", "asynq:queues", queue) -- each time: Redis may have come back empty
  if #ids > 0 then redis.call("LPUSH", "asynq:{" .. queue .. "}:pending", unpack(ids)) end
end
return results
