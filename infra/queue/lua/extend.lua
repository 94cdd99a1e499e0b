-- ZADD XX on the leases of a queue, in a way that a full Redis allows: it lets
-- a script go on writing once it has begun with a removal.
-- KEYS: the leases. ARGV: an expiry and an id for each task.
for i = 1, #ARGV, 2 do
  if redis.call("ZREM", KEYS[1], ARGV[i + 1]) == 1 then redis.call("ZADD", KEYS[1], ARGV[i], ARGV[i + 1]) end
end
return 0
