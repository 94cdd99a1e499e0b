// Bench measures the real binary beside stock asynq, River and DBOS. The
// contenders of a row take turns, and each figure is a median with its range.
package main

import (
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/test/rig"
)

var (
	only   = flag.String("only", "", "run the rows whose names match this pattern")
	rounds = flag.Int("rounds", 3, "runs of each contender")
	wide   = flag.Bool("wide", false, "run the sweep of sizes, in place of the main rows")
)

// A contender is a program, or a variant of ours.
type contender string

const (
	ours  contender = "lastcall"
	stock contender = "asynq"
	river contender = "River"

	partitioned contender = "DBOS"
)

// A row is one experiment, which yields a value for each of its measures.
type row struct {
	name       string
	measures   []string
	contenders []contender
	run        func(*bench, contender) []float64
}

// A bench is the programs and servers that every row shares.
type bench struct {
	*rig.Scope
	starter, baseline string
	postgres          rig.Postgres
	redis             rig.Redis
}

func main() {
	flag.Parse()
	rig.Main(func(s *rig.Scope) {
		bin := rig.Dir(s)
		b := bench{
			starter: rig.Build(s, ".", filepath.Join(bin, "lastcall")), baseline: rig.Build(s, "test/baseline", filepath.Join(bin, "baseline")),
			postgres: rig.NewPostgres(s), redis: rig.NewRedis(s),
		}
		rows := mainRows()
		if *wide {
			rows = wideRows()
		}
		for _, r := range rows {
			if regexp.MustCompile(*only).MatchString(r.name) {
				b.measure(s, r)
			}
		}
	})
}

func (b bench) measure(s *rig.Scope, r row) {
	results := map[contender][][]float64{}
	for range *rounds {
		for _, c := range r.contenders {
			s.Within(func(s *rig.Scope) {
				b.Scope = s
				b.reset()
				results[c] = append(results[c], r.run(&b, c))
			})
		}
	}
	fmt.Println(r.name)
	for i, measure := range r.measures {
		line, first := fmt.Sprintf("  %-24s", measure), 0.0
		for _, c := range r.contenders {
			var values []float64
			for _, result := range results[c] {
				values = append(values, result[i])
			}
			slices.Sort(values)
			median := values[len(values)/2]
			cell := fmt.Sprintf("%s %s (%s-%s)", c, short(median), short(values[0]), short(values[len(values)-1]))
			if c == r.contenders[0] {
				first = median
			} else if strings.HasSuffix(measure, "/s") { // in both cases, above 1 is better for the first
				cell += fmt.Sprintf(" %.2fx", first/median)
			} else {
				cell += fmt.Sprintf(" %.2fx", median/first)
			}
			line += fmt.Sprintf("%-42s", cell)
		}
		fmt.Println(strings.TrimRight(line, " "))
	}
}

func short(v float64) string {
	if v >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}
