package model

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/test/rig"
)

// Nothing changes in a calm, so a wake-up that was lost stays lost however long this is.
var patience = flag.Duration("model.patience", time.Minute, "how long the model waits for a job that could run")

var smallTables = []string{"lastcall_turns", "lastcall_waits", "lastcall_keys", "lastcall_holds", "lastcall_starts"}

// A row is how lastcall says that a job stands. It settles what the ledger cannot know,
// such as whether a killed worker stored an outcome, and is believed only if the ledger explains it.
type row struct {
	ID      string      `db:"id"`
	Status  jobs.Status `db:"status"`
	RunAt   time.Time   `db:"run_at"`
	Serial  int         `db:"serial"`
	Claims  int         `db:"delivery"`
	Crashes int         `db:"crashes"`
	HasRun  bool        `db:"has_run"`
}

const rowsSQL = `
	SELECT id, status, run_at, substring(substr(payload::text, 1, 30) FROM '\d+')::int AS serial, delivery, crashes,
		status <> 'pending' OR id IN (SELECT job FROM lastcall_attempts) AS has_run
	FROM lastcall_jobs ORDER BY id`

// isPutOff reports whether the job's time is too far off to wait for.
func (r row) isPutOff() bool { return time.Until(r.RunAt) > 3*time.Second }

// await fails the test unless there comes a time with no complaint.
func (p *play) await(what string, complain func([]row) []string) {
	var complaints []string
	arrived := rig.Within(*patience, func() bool {
		time.Sleep(20 * time.Millisecond) // a look is not cheap
		var rows []row
		if err := p.postgres.DB.Select(&rows, rowsSQL); err != nil {
			complaints = []string{err.Error()}
			return false
		}
		p.locked(func() {
			for _, r := range rows {
				p.jobOf(p.submissions[r.Serial], r.ID)
			}
		})
		complaints = complain(rows)
		return len(complaints) == 0
	})
	if !arrived {
		p.t.Errorf("gave up waiting until %s, with %d complaints:\n%s\n%s", what, len(complaints),
			strings.Join(complaints[:min(len(complaints), 5)], "\n"), strings.Join(p.leftovers(), "\n"))
		p.audit()
		p.failIfFaulty()
		p.t.FailNow()
	}
}

func (p *play) awaitCalm() {
	p.await("all that could run has started", func(rows []row) []string {
		return append(p.unexplained(rows), p.idle(rows)...)
	})
}

func (p *play) leftovers() (left []string) {
	for _, table := range smallTables {
		var rows []string
		if err := p.postgres.DB.Select(&rows, "SELECT t::text FROM "+table+" t LIMIT 100"); err != nil {
			left = append(left, err.Error())
		}
		for _, text := range rows {
			left = append(left, table+" "+text)
		}
	}
	return left
}

// unexplained names the jobs that stand otherwise than the ledger allows.
func (p *play) unexplained(rows []row) (complaints []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	stored := map[string]bool{}
	unclaimed := map[string]*job{} // by unique key
	for _, r := range rows {
		j := p.jobs[r.ID]
		stored[r.ID] = true
		if !p.explains(j, r) {
			complaints = append(complaints, fmt.Sprintf("nothing explains %+v: %s", r, p.story(j)))
		}
		if j.unique == "" || r.HasRun {
			continue
		}
		if other := unclaimed[j.unique]; other != nil {
			complaints = append(complaints, "two wait with one unique key: "+p.story(other)+p.story(j))
		}
		unclaimed[j.unique] = j
	}
	for _, id := range p.ids {
		if !stored[id] {
			complaints = append(complaints, "a job is lost: "+p.story(p.jobs[id]))
		}
	}
	return complaints
}

func (l *ledger) explains(j *job, r row) bool {
	now := time.Now()
	last := &run{}
	if len(j.runs) > 0 {
		last = j.runs[len(j.runs)-1]
	}
	isRunning := len(j.runs) > 0 && last.ended.IsZero()
	switch r.Status {
	case jobs.Running:
		return isRunning
	case jobs.Completed:
		return last.completes()
	case jobs.Cancelled:
		return j.mayBeCancelled(now, now)
	case jobs.Failed:
		return last.failsForGood() && !j.retriedSince(last.ended) || r.Crashes >= 5 && len(l.killed) >= 5
	}
	if !r.isPutOff() {
		return !isRunning
	}
	if time.Until(r.RunAt) < never/2 { // it waits out a cancelled run, whose worker may have died
		return j.mayBeCancelled(l.opened, now)
	}
	s := l.submissions[r.Serial]
	return time.Until(s.runAt) > never/2 && (s.fate != committed || !j.retriedSince(s.commit.returned)) ||
		last.verdict.Delay == never && !j.retriedSince(last.ended)
}

// idle names the jobs that could run. It ignores rates and short delays, which pass by themselves.
func (p *play) idle(rows []row) (complaints []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	running := p.running()
	orders := map[string][]*job{}
	for _, r := range rows {
		if j := p.jobs[r.ID]; j.order != "" && r.Status != jobs.Completed && r.Status != jobs.Cancelled {
			orders[j.order] = append(orders[j.order], j)
		}
	}
	for _, r := range rows {
		j := p.jobs[r.ID]
		isSuspect := r.Crashes >= 2 && len(p.killed) >= 2 // a worker runs one such at a time
		if r.Status != jobs.Pending || r.isPutOff() || j.locked || isSuspect {
			continue
		}
		if hasRoom(j, running) && p.fleet.hasSlot(j, running) && p.isFirst(j, orders[j.order]) {
			complaints = append(complaints, fmt.Sprintf("%+v could run: %s", r, p.story(j)))
		}
	}
	return complaints
}

func (l *ledger) isFirst(j *job, order []*job) bool {
	return !slices.ContainsFunc(order, func(other *job) bool { return other != j && !l.precedes(j, other) })
}

func hasRoom(j *job, running []*run) bool {
	used := map[string]int{}
	for _, r := range running {
		for _, limit := range r.job.allLimits() {
			used[limit.name]++
		}
	}
	return !slices.ContainsFunc(j.allLimits(), func(limit key) bool { return used[limit.name] >= limit.maximum })
}

// allLimits adds those of one at a time: in its order, and of the job itself.
func (j *job) allLimits() []key {
	limits := append(slices.Clone(j.limits), key{name: "job " + j.id, maximum: 1})
	if j.order != "" {
		limits = append(limits, key{name: j.order, maximum: 1})
	}
	return limits
}

func (f *fleet) hasSlot(j *job, running []*run) bool {
	busy := map[string]int{}
	for _, r := range running {
		busy[r.Worker]++
	}
	return !f.paused[j.queue] && slices.ContainsFunc(f.workers, func(w *worker) bool {
		return w.serves(j) && busy[w.name] < w.slots
	})
}
