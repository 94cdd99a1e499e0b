-- Retries or deletes tasks as asynq's Inspector does, each only if it is still as it was seen.
-- ARGV: "retry" or "delete", now in ns, then for each task: key prefix, ID, and its state and score, or "" for any.
-- Returns for each "done", "gone", or the state that it was left in. Taking a task from the middle of
-- a long list is slow, so it stops after a few milliseconds, and returns fewer.
local verb, now = ARGV[1], ARGV[2]
local fits = { scheduled = true, retry = true, archived = true, pending = verb == "delete", completed = verb == "delete" }

local function micros()
  local time = redis.call("TIME")
  return time[1] * 1e6 + time[2]
end

local function change(prefix, id, seenState, seenScore)
  local key = prefix .. "t:" .. id
  local state, unique = unpack(redis.call("HMGET", key, "state", "unique_key"))
  if not state then return "gone" end
  if not fits[state] or seenState ~= "" and state ~= seenState then return state end

  -- The first write frees memory, so a Redis that is full allows the rest.
  if state == "pending" then
    redis.call("LREM", prefix .. state, 1, id)
  elseif seenScore ~= "" and redis.call("ZSCORE", prefix .. state, id) ~= seenScore then
    return state
  else
    redis.call("ZREM", prefix .. state, id)
  end

  if verb == "retry" then
    redis.call("HSET", key, "state", "pending", "pending_since", now)
    redis.call("LPUSH", prefix .. "pending", id)
  else
    if unique and unique ~= "" and redis.call("GET", unique) == id then redis.call("DEL", unique) end
    redis.call("DEL", key)
  end
  return "done"
end

local results, deadline = {}, micros() + 5000
for i = 3, #ARGV, 4 do
  table.insert(results, change(ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]))
  if micros() > deadline then break end
end
return results
