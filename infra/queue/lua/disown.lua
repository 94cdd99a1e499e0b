-- Undoes the fetches of an exchange whose reply was lost, and forestalls them
-- if it has yet to run. ARGV: its token, then the key prefix of each queue.
for i = 2, #ARGV do
  for _, id in ipairs(redis.call("LRANGE", ARGV[i] .. "active", 0, -1)) do
    if redis.call("HGET", ARGV[i] .. "t:" .. id, "owner") == ARGV[1] then requeue(ARGV[i], id) end
  end
end
redis.pcall("SET", "lastcall:disowned:" .. ARGV[1], "", "EX", 300) -- a full Redis may refuse
return 1
