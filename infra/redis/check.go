package redis

import (
	"context"
	"fmt"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// writeProbe makes each kind of write that an enqueue does, under both of the
// prefixes in use, and leaves nothing. A Cluster refuses its keys, which are in
// different slots.
var writeProbe = goredis.NewScript(`
redis.call("SET", KEYS[1], "", "EX", 5)
for _, write in ipairs({ { "HSET", "a", "b" }, { "LPUSH", "a" }, { "ZADD", 0, "a" }, { "SADD", "a" } }) do
  redis.call("DEL", KEYS[2])
  redis.call(write[1], KEYS[2], unpack(write, 2))
end
return redis.call("DEL", KEYS[1], KEYS[2])`)

var probeKeys = []string{"lastcall:probe", "asynq:{lastcall}:probe"}

// Ping reports whether the server takes lastcall's writes before ctx's deadline.
func (p *Pool) Ping(ctx context.Context) error {
	return writeProbe.Run(ctx, p.Own, probeKeys).Err()
}

// refusals are the signs in Redis's errors that it is up, but of no use here.
var refusals = []struct{ sign, cause string }{
	{"CROSSSLOT", isCluster},
	{"CLUSTERDOWN", isCluster},
	{"MOVED", isCluster},
	{"READONLY", "is a read-only replica; use the primary, or the sentinels"},
	{"NOPERM", lacksPermission},
	{"The user executing the script can't", lacksPermission},
	{"ACL failure", lacksPermission},
	{"MISCONF", "refuses writes because it cannot save to its disk"},
	{"NOREPLICAS", "refuses writes because it has too few replicas"},
}

const (
	isCluster       = "is a Cluster, which lastcall cannot use; use a single primary, or Sentinel"
	lacksPermission = "denies this user what lastcall needs; its ACL must allow ~asynq:* ~lastcall:* &asynq:* +@all -@admin"
)

// check is the test at start-up. A full Redis passes, as it takes workers to
// empty it.
func (p *Pool) check(ctx context.Context) error {
	err := p.Ping(ctx)
	if err == nil {
		return nil
	}
	for _, refusal := range refusals {
		if strings.Contains(err.Error(), refusal.sign) {
			return fmt.Errorf("the Redis at %s %s: %w", p.server.addr(), refusal.cause, err)
		}
	}
	if strings.Contains(err.Error(), "OOM command not allowed") {
		p.log.Warn("redis is full, and takes no new task until some have run")
		return nil
	}
	return fmt.Errorf("cannot reach Redis at %s: %w", p.server.addr(), err)
}

// warnOfEviction uses INFO, as hosted plans forbid CONFIG. The volatile
// policies drop only keys that expire, which tasks do not.
func (p *Pool) warnOfEviction(ctx context.Context) {
	policy := p.Own.InfoMap(ctx, "memory").Item("Memory", "maxmemory_policy")
	if strings.HasPrefix(policy, "allkeys") {
		p.log.Warn("redis can evict tasks; set its maxmemory-policy to noeviction", "policy", policy)
	}
}
