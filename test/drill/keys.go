package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/lastcall/lastcall/test/drill/ledger"
	"github.com/lastcall/lastcall/test/rig"
)

// An event is a line of the file of runs.
type event struct {
	verb, run string
	job       int
}

// An acceptance is a job's request that got a 200.
type acceptance struct {
	job      int
	lastSent int // the newest request at that time. All later ones were sent after it.
}

// auditKeys counts the keyed jobs of a phase, and the runs that passed a limit or broke an order.
func (f *fleet) auditKeys(t *tally) {
	events := f.takeEvents()
	for _, a := range t.accepted {
		if ledger.KeysOf(a.job) != (ledger.Keys{}) {
			t.keyed++
		}
	}
	t.overLimit = countOverLimit(events)
	t.outOfOrder = countOutOfOrder(events, t.accepted)
}

// takeEvents reads the file and empties it. No job is running.
func (f *fleet) takeEvents() (events []event) {
	path := ledger.RunsFile(f.ledger)
	text, err := os.ReadFile(path)
	rig.Must(f, err)
	rig.Must(f, os.Truncate(path, 0))
	for line := range strings.Lines(string(text)) {
		var e event
		_, err := fmt.Sscan(line, &e.verb, &e.job, &e.run)
		rig.Must(f, err)
		events = append(events, e)
	}
	return events
}

// countOverLimit takes an order for a limit of one. A run that was killed counts only as it begins.
func countOverLimit(events []event) (over int) {
	ended := map[string]bool{}
	for _, e := range events {
		ended[e.run] = e.verb == "end"
	}
	used := map[string]int{}
	for _, e := range events {
		keys := ledger.KeysOf(e.job)
		for key, maximum := range map[string]int{keys.Limit: ledger.Limit, keys.Order: 1} {
			if key != "" && e.verb == "begin" && used[key] >= maximum {
				over++
			}
			if e.verb == "end" {
				used[key]--
			} else if ended[e.run] {
				used[key]++
			}
		}
	}
	return over
}

// countOutOfOrder counts the runs that came after one of a job that was sent once theirs had been accepted.
func countOutOfOrder(events []event, accepted []acceptance) (late int) {
	lastSent := map[int]int{}
	for _, a := range accepted {
		lastSent[a.job] = a.lastSent
	}
	newest := map[string]int{} // to have begun, in each order
	for _, e := range events {
		order := ledger.KeysOf(e.job).Order
		if order == "" || e.verb != "begin" {
			continue
		}
		if last, ok := lastSent[e.job]; ok && newest[order] > last {
			late++
		}
		newest[order] = max(newest[order], e.job)
	}
	return late
}

func (t tally) keysHeld() bool { return t.keyed > 0 && t.overLimit == 0 && t.outOfOrder == 0 }

const keysHeading = "keyed\tover limit\tout of order"

func (t tally) keysRow() string { return fmt.Sprintf("%d\t%d\t%d", t.keyed, t.overLimit, t.outOfOrder) }
