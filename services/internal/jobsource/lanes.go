package jobsource

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lastcall/lastcall/infra/slots"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// Not every new job is announced, and one whose transaction commits late lands
// behind the cursor. So a lane that has just run dry is looked at again: after
// firstLook, then at twice the interval each time, and each time further back.
const (
	firstLook = jobstore.AnnounceEvery / 2
	lastLook  = 64 * time.Millisecond
	lookBack  = 16 // times the interval
)

// lanes decides who runs next. It knows where each lane may have jobs that this
// worker can run, and so never reads another queue's backlog or an unknown type's.
type lanes struct {
	queues []*queueLanes // the heaviest first
	byName map[string]*queueLanes
}

type queueLanes struct {
	name   string
	weight int
	lanes  map[string]*lane // by type

	afterTenant string // where its round of keyed jobs goes on

	// Each slot goes to the queue whose turn is the soonest, and puts its next
	// turn off by the inverse of its weight. One that was idle comes first.
	turn     float64
	active   bool // it may have work
	room     int  // for jobs, under its limit
	allotted int  // slots, in the trade under way
}

type lane struct {
	name     jobstore.Lane
	cursor   jobstore.Cursor
	ready    bool          // it may have a due job
	lookAt   time.Time     // when it becomes ready; zero is never
	interval time.Duration // until the look after that
}

func newLanes(weights map[string]int) *lanes {
	all := &lanes{byName: map[string]*queueLanes{}}
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		q := &queueLanes{name: name, weight: weights[name], lanes: map[string]*lane{}}
		all.queues = append(all.queues, q)
		all.byName[name] = q
	}
	slices.SortStableFunc(all.queues, func(a, b *queueLanes) int { return b.weight - a.weight })
	return all
}

// note says that a lane has a job at a place, which is due at a time.
func (all *lanes) note(name jobstore.Lane, place jobstore.Cursor, due time.Time) {
	q := all.byName[name.Queue]
	l := q.lanes[name.Type]
	if l == nil {
		l = &lane{name: name, cursor: place}
		q.lanes[name.Type] = l
	}
	if place.Before(l.cursor) {
		l.cursor = place
	}
	if l.lookAt.IsZero() || due.Before(l.lookAt) {
		l.lookAt = due
		l.interval = firstLook
	}
}

// forgetIdle drops the lanes that nothing is expected of.
func (all *lanes) forgetIdle() {
	for _, q := range all.queues {
		maps.DeleteFunc(q.lanes, func(_ string, l *lane) bool { return !l.ready && l.lookAt.IsZero() })
	}
}

// review makes the lanes ready whose time comes by horizon. It returns when a lane
// becomes ready next.
func (all *lanes) review(horizon time.Time, paused map[string]bool) (next time.Time) {
	for _, q := range all.queues {
		active := false
		for _, l := range q.lanes {
			switch {
			case l.lookAt.IsZero():
			case !l.lookAt.After(horizon):
				l.ready = true
				l.lookAt = time.Time{}
			case next.IsZero() || l.lookAt.Before(next):
				next = l.lookAt
			}
			active = active || l.ready && !paused[q.name]
		}
		if active && !q.active {
			q.turn = 0
			if first := all.soonest(); first != nil {
				q.turn = first.turn - 1e-6
			}
		}
		q.active = active
	}
	return next
}

// allot reserves slots, and shares them among the queues that review found active. They
// come in the order of their turns, as the first may use up the room for large jobs.
func (all *lanes) allot(share *slots.Source, most int) []jobstore.Want {
	weight, room := 0, 0
	for _, q := range all.queues {
		q.allotted = 0
		q.room = share.Room(q.name, q.active)
		if q.room > 0 {
			weight += q.weight
			room += q.room
		}
	}
	var order []*queueLanes
	for range share.Reserve(weight, min(room, most)) {
		q := all.takeTurn()
		if q.allotted == 0 {
			order = append(order, q)
		}
		q.allotted++
	}
	var wants []jobstore.Want
	for _, q := range order {
		for _, l := range q.lanes {
			if l.ready {
				wants = append(wants, jobstore.Want{Lane: l.name, From: l.cursor, Jobs: q.allotted, AfterTenant: q.afterTenant})
			}
		}
	}
	return wants
}

// drawOrder orders the queues of wants by lot, each with the odds of its weight. Of queues
// that wait for one key the first gets it, so no queue may always be last.
func (all *lanes) drawOrder(wants []jobstore.Want) {
	if len(wants) < 2 {
		return
	}
	lots := map[string]float64{}
	for _, want := range wants {
		lots[want.Queue] = rand.ExpFloat64() / float64(all.byName[want.Queue].weight)
	}
	slices.SortStableFunc(wants, func(a, b jobstore.Want) int { return cmp.Compare(lots[a.Queue], lots[b.Queue]) })
}

// refund gives each queue back the turns of the last allotment that brought no job.
func (all *lanes) refund(claims []*jobstore.Claim) {
	for _, c := range claims {
		all.byName[c.Queue].allotted--
	}
	for _, q := range all.queues {
		q.turn -= float64(q.allotted) / float64(q.weight)
		q.allotted = 0
	}
}

func (all *lanes) soonest() *queueLanes {
	var soonest *queueLanes
	for _, q := range all.queues {
		if q.active && q.allotted < q.room && (soonest == nil || q.turn < soonest.turn) {
			soonest = q
		}
	}
	return soonest
}

func (all *lanes) takeTurn() *queueLanes {
	soonest := all.soonest()
	elapsed := soonest.turn
	for _, q := range all.queues {
		q.turn = max(q.turn-elapsed, 0) // one at its limit saves up no turns
	}
	soonest.turn = 1 / float64(soonest.weight)
	return soonest
}

// advance takes what a claim has learnt of a lane.
func (all *lanes) advance(name jobstore.Lane, progress jobstore.Progress, hadJobs bool) {
	l := all.byName[name.Queue].lanes[name.Type]
	if hadJobs {
		l.interval = firstLook
	}
	l.ready = progress.More
	if progress.More {
		l.cursor = progress.Cursor
		return
	}
	l.cursor = jobstore.Cursor{RunAt: progress.Cursor.RunAt.Add(-lookBack * l.interval)}
	if l.interval <= lastLook {
		l.lookAt = time.Now().Add(l.interval)
		l.interval *= 2
	}
}
