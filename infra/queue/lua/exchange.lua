-- One round trip of a worker: it deletes the tasks that are done, and leases
-- new ones. Each is marked with the exchange's token, and only the holder of
-- that token can settle it. A token begins with its worker's instance and a slash.
-- ARGV: token, lease expiry, today's date, expiry of today's counter, whether
-- to take a suspect, then for each queue:
-- key prefix, tasks wanted, tasks done, and an id and token for each.
-- Returns for each queue its state, the id of its suspect or 0, then an id and a
-- message for each task. A large message is left out, as Lua would copy and hash it.
--
-- A suspect is a task that two workers have died under. Only one is taken, and
-- only if asked for; the others wait a second.
local call, ARGV = redis.call, ARGV -- locals are found faster than globals
local EMPTY, MORE, PAUSED = 0, 1, 2
local token, expiry, today, counterExpiry = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local takeSuspect, SUSPECT, LEASE = ARGV[5] == "1", 2, 30
local LARGE, room = 131072, 2097152 -- bytes
local instance = token:match("^(.*)/")
local disowned = call("EXISTS", "lastcall:disowned:" .. token, "lastcall:disowned:" .. instance) > 0

local function finish(prefix, first, count)
  local ids, keys, n = {}, {}, 0
  for i = first, first + 2 * count - 1, 2 do
    local id = ARGV[i]
    local key = prefix .. "t:" .. id
    if call("HGET", key, "owner") == ARGV[i + 1] then
      n = n + 1
      ids[n], keys[n] = id, key
    end
  end
  if n == 0 then return end
  call("DEL", unpack(keys))
  call("ZREM", prefix .. "lease", unpack(ids))
  local active = prefix .. "active"
  for i = 1, n do call("LREM", active, "-1", ids[i]) end
  call("INCRBY", prefix .. "processed", n)
  if call("INCRBY", prefix .. "processed:" .. today, n) == n then
    call("EXPIREAT", prefix .. "processed:" .. today, counterExpiry)
  end
end

local function fetch(prefix, wanted)
  if wanted == 0 or room <= 0 or disowned then return { MORE, 0 } end
  local oldest = call("LRANGE", prefix .. "pending", -wanted - 1, "-1") -- one more shows if any are left
  if #oldest == 0 then return { EMPTY, 0 } end
  if call("EXISTS", prefix .. "paused") == 1 then return { PAUSED, 0 } end

  local reply, ids, keys, leases, deferred, taken = { MORE, 0 }, {}, {}, {}, {}, 0
  while taken < wanted and taken < #oldest and room > 0 do
    local id = oldest[#oldest - taken]
    local key = prefix .. "t:" .. id
    local size = call("HSTRLEN", key, "msg")
    taken = taken + 1
    if size > 0 then
      local task = call("HMGET", key, "crashes", size < LARGE and "msg" or "none")
      local suspect = task[1] and tonumber(task[1]) >= SUSPECT
      if suspect and not takeSuspect then
        deferred[#deferred + 1] = id
      else
        if suspect then reply[2], takeSuspect = id, false end
        local n = #ids + 1
        ids[n], keys[n] = id, key
        leases[2 * n - 1], leases[2 * n] = expiry, id
        reply[2 * n + 1], reply[2 * n + 2] = id, task[2] or ""
        room = room - size
      end
    end
  end
  -- The first write frees memory, so a Redis that is full allows the rest.
  call("LTRIM", prefix .. "pending", "0", -taken - 1)
  if #ids > 0 then
    call("LPUSH", prefix .. "active", unpack(ids))
    call("ZADD", prefix .. "lease", unpack(leases))
    for i = 1, #keys do call("HSET", keys[i], "state", "active", "owner", token) end
  end
  for _, id in ipairs(deferred) do
    call("HSET", prefix .. "t:" .. id, "state", "scheduled")
    call("ZADD", prefix .. "scheduled", expiry - LEASE, id)
  end
  if taken == #oldest then reply[1] = EMPTY end
  return reply
end

local replies, i = {}, 6
while i <= #ARGV do
  local done = tonumber(ARGV[i + 2])
  finish(ARGV[i], i + 3, done)
  replies[#replies + 1] = fetch(ARGV[i], tonumber(ARGV[i + 1]))
  i = i + 3 + 2 * done
end
return replies
