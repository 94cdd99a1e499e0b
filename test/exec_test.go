package test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/test/rig"
)

// unusedServers keeps exec from starting private ones.
var unusedServers = []string{"DATABASE_URL=postgres:///unused", "REDIS_URL=unix:///unused"}

func TestAKilledExecTakesItsCommandAlong(t *testing.T) {
	takeTurn(t)
	// The command leaves behind a grandchild that ignores SIGTERM. It is sent
	// a signal first, as exec relays none until the command is guarded.
	const script = `
		trap 'echo relayed' INT
		trap 'echo told to stop; exit' TERM
		sh -c 'trap "" TERM; sleep 600 & echo started; wait' &
		while :; do wait; done`
	p := rig.Start(t, rig.Command(unusedServers, starter, "exec", "--", "sh", "-c", script)).Await("started")
	p.Signal(syscall.SIGINT)
	family := p.Await("relayed").Descendants()
	t.Cleanup(func() {
		for _, pid := range family {
			if rig.Alive(pid) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	})

	p.Signal(syscall.SIGKILL)
	rig.Until(t, "no process is left", func() bool { return !slices.ContainsFunc(family, rig.Alive) })
	has(t, p.Log(), "told to stop")
}
