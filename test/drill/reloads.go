package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

const (
	brokenEvery = 5 // reloads
	calmTime    = 3 * time.Second
)

// A build is what a deployment puts in place.
type build struct{ name, program, dotenv string }

// A host is one parent, with nothing in front of it.
type host struct {
	*fleet
	releases *rig.Releases
	parent   *rig.Process
}

// drillReloads reports whether lastcall kept its guarantees.
func drillReloads(s *rig.Scope) bool {
	h := newHost(s)
	name := fmt.Sprint(*reloads, " reloads")
	fmt.Fprintln(os.Stderr, "lastcall:", name)
	calm := h.run(phase{do: func() { time.Sleep(calmTime) }})
	t := h.run(phase{do: h.reloadOften})
	t.printDrops()
	if code, _ := h.parent.Term(); code != 0 {
		s.Fatal("the parent's stop gave exit code", code)
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\trequests\trefused\tdropped\ttasks\ttwice\tlost\tjobs\tlost\tcounter\t"+
		keysHeading+"\tmedian wait\tlongest\t")
	fmt.Fprintf(table, "no reload\t%s\n%s\t%s\n", calm.reloadRow(), name, t.reloadRow())
	rig.Must(s, table.Flush())

	allAccepted := t.sent > 0 && t.tasks+t.jobs == t.sent
	eachRanOnce := t.lost == 0 && t.twice == 0 && t.jobsLost == 0 && t.counter == t.rows
	return allAccepted && eachRanOnce && t.keysHeld() && slices.Max(t.waits) <= calm.medianWait()+*extraWait
}

func newHost(s *rig.Scope) host {
	program := rig.Build(s, "test/app", filepath.Join(rig.Dir(s), "lastcall"))
	h := host{fleet: newIdleFleet(s, program, true), releases: rig.NewReleases(s)}
	h.direct = true
	h.releases.Deploy(program, "")
	env := append(h.env(), "APP_HOST=127.0.0.1", fmt.Sprint("APP_PORT=", h.front), "RELOAD_TIMEOUT=5s")
	h.parent = rig.Start(s, h.releases.Command(env, "supervise")).Await(`"msg":"ready"`)
	return h
}

func (h host) reloadOften() {
	broken := []build{
		{"a service that fails", h.program, "ENDING='after Main'"},
		{"a fatal setup", h.program, "ENDING='fatal in setup'"},
		{"a build that never gets ready", rig.Script(h, "exec sleep 60"), ""},
		{"a bad setting", h.program, "SERVICES=web"},
		{"a file that is no program", rig.WriteFile(h, rig.Dir(h), "empty", ""), ""},
	}
	for i := 1; i <= *reloads; i++ {
		next, want := build{"a good build", h.program, ""}, 0
		if i%brokenEvery == 0 {
			next, want = broken[(i/brokenEvery-1)%len(broken)], 1
		}
		h.lastMishap.Store(&next.name)
		h.releases.Deploy(next.program, next.dotenv)
		ask := rig.Start(h, rig.Command([]string{fmt.Sprint("MAINPID=", h.parent.Process.Pid)}, h.program, "reload"))
		if code := ask.Exit(); code != want {
			h.Fatal("a reload to", next.name, "gave exit code", code, "after\n", ask.Log())
		}
		time.Sleep(300 * time.Millisecond)
	}
}

func (t tally) medianWait() time.Duration {
	return slices.Sorted(slices.Values(t.waits))[len(t.waits)/2]
}

// reloadRow counts any answer but a 200 as dropped.
func (t tally) reloadRow() string {
	const precision = 100 * time.Microsecond
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d of %d\t%s\t%v\t%v\t",
		t.sent, t.refused, t.sent-t.tasks-t.jobs-t.refused, t.tasks, t.twice, t.lost, t.jobs, t.jobsLost,
		t.counter, t.rows, t.keysRow(), t.medianWait().Round(precision), slices.Max(t.waits).Round(precision))
}
