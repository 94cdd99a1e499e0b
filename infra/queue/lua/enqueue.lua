-- Stores a batch of tasks as asynq's enqueue and schedule scripts would.
-- KEYS: the batch's receipt, which makes it safe to send twice.
-- ARGV: now in ns, then for each task: queue, id, message, and "" or its terms:
-- due time (0 for now), the TTL of its unique key, and that key.
-- Returns a letter for each task: stored, ID taken, or duplicate.
local receipt = redis.call("GET", KEYS[1])
if receipt then return receipt end

local now, results, pending = ARGV[1], {}, {}
for i = 2, #ARGV, 4 do
  local queue, id, msg = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local due, ttl, unique = string.match(ARGV[i + 3], "^(%d+) (%d+) (.*)$")
  if unique == "" then unique = nil end
  local key, result = "asynq:{" .. queue .. "}:t:" .. id, "s"
  pending[queue] = pending[queue] or {}

  if unique and redis.call("EXISTS", unique) == 1 then
    result = "d"
  elseif redis.call("EXISTS", key) == 1 then
    result = "t"
  else
    if due and due ~= "0" then
      redis.call("HSET", key, "state", "scheduled", "msg", msg)
      redis.call("ZADD", "asynq:{" .. queue .. "}:scheduled", due, id)
    else
      redis.call("HSET", key, "state", "pending", "pending_since", now, "msg", msg)
      table.insert(pending[queue], id)
    end
    if unique then
      redis.call("SET", unique, id, "EX", ttl)
      redis.call("HSET", key, "unique_key", unique)
    end
  end
  results[#results + 1] = result
end

for queue, ids in pairs(pending) do
  -- A queue that was empty may be new, or Redis may have come back empty.
  if #ids == 0 or redis.call("LPUSH", "asynq:{" .. queue .. "}:pending", unpack(ids)) == #ids then
    redis.call("SADD", "asynq:queues", queue)
  end
end
receipt = table.concat(results)
redis.call("SET", KEYS[1], receipt, "EX", "5")
return receipt
