-- crashed takes a task from a worker that has died, and counts what became of it.
local MAX_CRASHES = 5
local recovered, archived = 0, 0

local function crashed(prefix, id, now)
  redis.call("HDEL", prefix .. "t:" .. id, "owner") -- first, for a Redis that is full
  if redis.call("HINCRBY", prefix .. "t:" .. id, "crashes", 1) < MAX_CRASHES then
    requeue(prefix, id)
    recovered = recovered + 1
  else
    archive(prefix, id, now, "its worker died " .. MAX_CRASHES .. " times while running it")
    archived = archived + 1
  end
end

