// Drill runs two API and two worker processes behind nginx, under steady load,
// while it restarts them, kills them and breaks their servers. Then it reloads
// one process that has no proxy. It fails if lastcall breaks a guarantee. The
// baseline's figures are for comparison.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

var (
	restarts = flag.Int("restarts", 100, "graceful restarts")
	faults   = flag.Int("faults", 24, "kills and server faults")
	only     = flag.String("only", "", "the one kind of fault to use, such as kill-api")
	rate     = flag.Int("rate", 1500, "requests a second")
	seed     = flag.Uint64("seed", 1, "of the faults")
	baseline = flag.Bool("baseline", true, "drill the baseline too")

	reloads   = flag.Int("reloads", 100, "reloads under supervise, a fifth of them to a broken build")
	extraWait = flag.Duration("extra-wait", 100*time.Millisecond, "how much longer than usual a reload may make a request wait")
)

func main() {
	flag.Parse()
	rig.Main(func(s *rig.Scope) {
		var broken []string
		if *restarts > 0 || *faults > 0 {
			broken = drillFleets(s)
		}
		if *reloads > 0 && *only == "" && !drillReloads(s) {
			broken = append(broken, "reloads")
		}
		if broken != nil {
			s.Fatal("lastcall broke a guarantee under:", broken)
		}
	})
}

// drillFleets returns the phases that lastcall failed.
func drillFleets(s *rig.Scope) (broken []string) {
	bin := rig.Dir(s)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\t\trequests\tanswered\tdropped\ttasks\trun\ttwice\tlost\tjobs\tlost\tcounter\t"+
		keysHeading+"\tsettled in\t")
	for _, name := range []string{"lastcall", "baseline"} {
		if name == "baseline" && !*baseline {
			break
		}
		s.Within(func(s *rig.Scope) {
			folder := map[string]string{"lastcall": "test/app", "baseline": "test/baseline"}[name]
			f := newFleet(s, rig.Build(s, folder, filepath.Join(bin, name)), name == "lastcall")
			for _, p := range f.phases() {
				fmt.Fprintf(os.Stderr, "%s: %s\n", name, p.name)
				t := f.run(p)
				fmt.Fprintf(table, "%s\t%s\t%s\n", name, p.name, t)
				t.printDrops()
				if name == "lastcall" && !p.passes(t) {
					broken = append(broken, p.name)
				}
			}
		})
	}
	rig.Must(s, table.Flush())
	return broken
}

// A phase is something done to a fleet under load, and what must hold after it.
type phase struct {
	name     string
	jobsOnly bool
	do       func()
	passes   func(tally) bool
}

func (f *fleet) phases() []phase {
	random := rand.New(rand.NewPCG(*seed, 0))
	all := f.mishaps(random)
	mishaps := all
	if *only != "" {
		mishaps = []mishap{f.find(all, *only)}
	}
	nothingLost := func(t tally) bool {
		return t.tasks+t.jobs > 0 && t.lost == 0 && t.jobsLost == 0 && t.counter == t.rows && t.keysHeld()
	}

	phases := []phase{{
		name: fmt.Sprint(*restarts, " restarts"),
		do: func() {
			for i := range *restarts {
				f.restart(i % 4)
				time.Sleep(300 * time.Millisecond)
			}
		},
		passes: func(t tally) bool { return nothingLost(t) && t.answered == t.sent && t.twice == 0 },
	}, {
		name: fmt.Sprint(*faults, " faults"),
		do: func() {
			var order []int
			for i := range *faults {
				if i%len(mishaps) == 0 {
					order = random.Perm(len(mishaps))
				}
				f.suffer(mishaps[order[i%len(mishaps)]])
				time.Sleep(time.Second)
				f.restart(random.IntN(4))
			}
		},
		passes: nothingLost,
	}}
	if *restarts == 0 {
		phases = phases[1:]
	}
	if !f.hasJobs || *only != "" {
		return phases
	}
	return append(phases, phase{
		name: "wiped Redis", jobsOnly: true, passes: nothingLost,
		do: func() {
			wipe := mishap{"wipe-redis", f.wipeRedis}
			for _, m := range []mishap{
				wipe, f.find(all, "kill-worker"), f.find(all, "restart-postgres"), wipe, f.find(all, "kill-api"),
			} {
				pause(random)
				f.suffer(m)
			}
		},
	})
}
