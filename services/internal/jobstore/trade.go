package jobstore

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/lib/pq"
)

var tradeSQL = statement("trade")

// A Cursor is a place in a lane. One without an ID is before all jobs of its time.
type Cursor struct {
	RunAt time.Time
	ID    string
}

// Before reports whether c is nearer to the front of a lane than other.
func (c Cursor) Before(other Cursor) bool {
	return cmp.Or(c.RunAt.Compare(other.RunAt), cmp.Compare(c.ID, other.ID)) < 0
}

// A Want asks for the jobs of a lane, from a cursor on.
type Want struct {
	Lane
	From        Cursor
	Jobs        int    // of the lane's whole queue
	AfterTenant string // of that too; a keyed lane has this in place of a cursor
}

// An Offer is what a worker brings to one round trip.
type Offer struct {
	Outcomes    []Outcome
	Wants       []Want // those of one queue stand together
	Room        int    // bytes; the job that uses it up is the last
	TakeSuspect bool
	Started     []Ref // keyed runs that a deal has asked to hear of
}

// A Deal is what it gets.
type Deal struct {
	Claims []*Claim
	Lanes  []Progress // for each Want

	// States has, by ID, how the jobs of the outcomes stand. It is nil if all
	// outcomes were stored.
	States map[string]State

	Keyed KeyedNews
}

// Progress tells how far a claim came in a lane. If there is no more, the cursor's
// time is the present.
type Progress struct {
	Cursor Cursor
	More   bool
}

// A State is a job's status, and the number of its latest claim.
type State struct {
	Status Status
	Number int64
}

// Trade stores outcomes and claims jobs, in one round trip and one commit. If
// the reply is lost, jobs may be claimed all the same; a survey finds them.
func (w *Worker) Trade(ctx context.Context, offer Offer) (Deal, error) {
	args := []any{w.name}
	args = append(args, outcomeColumns(offer.Outcomes)...)
	args = append(args, wantColumns(offer.Wants)...)
	args = append(args, offer.Room, offer.TakeSuspect)
	return w.readDeal(ctx, tradeSQL, args)
}

func (w *Worker) readDeal(ctx context.Context, query string, args []any) (Deal, error) {
	rows, err := w.db.QueryContext(ctx, query, args...)
	if err != nil {
		return Deal{}, err
	}
	defer rows.Close()
	var deal Deal
	for rows.Next() {
		if err := w.readRow(rows, &deal); err != nil {
			return Deal{}, err
		}
	}
	return deal, rows.Err() // the commit's too
}

func outcomeColumns(outcomes []Outcome) []any {
	var ids, places, results, verdicts, errs, checkpoints pq.StringArray
	var numbers, delays pq.Int64Array
	allComplete := !slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Verdict != Complete })
	for _, o := range outcomes {
		ids = append(ids, o.ID)
		numbers = append(numbers, o.Number)
		results = append(results, string(o.result))
		if allComplete {
			places = append(places, o.place)
			continue
		}
		verdicts = append(verdicts, string(o.Verdict))
		delays = append(delays, o.Delay.Milliseconds())
		errs = append(errs, o.failure)
		checkpoints = append(checkpoints, string(o.checkpoint))
	}
	return []any{ids, numbers, places, results, verdicts, delays, errs, checkpoints}
}

func wantColumns(wants []Want) []any {
	var queues, types, times, ids pq.StringArray
	var jobs pq.Int64Array
	for _, want := range wants {
		queues = append(queues, want.Queue)
		types = append(types, want.Type)
		times = append(times, string(pq.FormatTimestamp(want.From.RunAt.UTC())))
		ids = append(ids, cmp.Or(want.From.ID, "00000000-0000-0000-0000-000000000000"))
		jobs = append(jobs, int64(want.Jobs))
	}
	return []any{queues, types, times, ids, jobs}
}

// readRow adds one row of lastcall_trade to the deal.
func (w *Worker) readRow(rows *sql.Rows, deal *Deal) error {
	var (
		kind                                     string
		id, status, queue, jobType, place        sql.NullString
		number, attempts, maxAttempts, timeoutMS sql.NullInt64
		more, suspect                            sql.NullBool
		runAt                                    sql.NullTime
		payload, headers, checkpoint             []byte
	)
	err := rows.Scan(&kind, &more, &runAt, &id, &number, &status, &queue, &jobType,
		&attempts, &maxAttempts, &timeoutMS, &suspect, &payload, &headers, &checkpoint, &place)
	if err != nil {
		return err
	}
	switch kind {
	case "state":
		if deal.States == nil {
			deal.States = map[string]State{}
		}
		deal.States[id.String] = State{Status(status.String), number.Int64}
	case "lane":
		deal.Lanes = append(deal.Lanes, Progress{Cursor{runAt.Time, id.String}, more.Bool})
	case "job":
		c := &Claim{
			Ref:         Ref{id.String, number.Int64},
			Lane:        Lane{Queue: queue.String, Type: jobType.String},
			Attempt:     int(attempts.Int64),
			MaxAttempts: int(maxAttempts.Int64),
			Timeout:     time.Duration(timeoutMS.Int64) * time.Millisecond,
			Suspect:     suspect.Bool,
			IsChild:     more.Bool,
			Payload:     payload,
			Resume:      checkpoint,
			worker:      w.name,
			place:       place.String,
		}
		if headers != nil {
			_ = json.Unmarshal(headers, &c.Headers) // they only label the log
		}
		deal.Claims = append(deal.Claims, c)
	case "news":
		return json.Unmarshal(payload, &deal.Keyed)
	}
	return nil
}
