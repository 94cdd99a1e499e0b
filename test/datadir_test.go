package test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/test/rig"
)

func TestARunWaitsForTheDataFolderOfOneThatIsStopping(t *testing.T) {
	for _, command := range []string{"run", "supervise"} {
		t.Run(command, func(t *testing.T) {
			takeTurn(t)
			dir, port := rig.Dir(t), rig.Port()
			launch := func(command string) *rig.Process {
				env := []string{fmt.Sprint("PORT=", port), "WORKER_SHUTDOWN_TIMEOUT=10m"}
				cmd := rig.Command(env, testApp, command)
				cmd.Dir = dir
				return rig.Start(t, cmd)
			}
			const waiting = "waiting for the runner that is stopping"

			first := launch(command).Await("INF ready")
			refused := launch(command)
			equal(t, "exit code beside a runner that stays", refused.Exit(), 1)
			has(t, refused.Log(), "another runner is using the data folder", "!"+waiting)

			has(t, do(port, "POST /jobs", `{"type":"worker:ping","payload":{"duration":"10m"}}`), "202")
			first.Await("task began").Signal(syscall.SIGINT)
			first.Await("shutdown signal received")
			impatient, next := launch(command).Await(waiting), launch("run").Await(waiting)
			code, _ := impatient.Term()
			equal(t, "exit code of an interrupted wait", code, 0)

			first.Await("still draining")
			equal(t, "the next has exited", next.Exited(), false)
			first.Signal(syscall.SIGINT) // hurries the drain
			next.Await("INF ready")
			has(t, do(port, "GET /health", ""), "200")
			has(t, first.Log(), "shutdown complete")
		})
	}
}
