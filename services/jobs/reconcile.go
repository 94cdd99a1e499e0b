package jobs

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/lastcall/lastcall/infra/queue"
)

// A reconciler finds the deliveries that Redis does not have, and has their
// jobs dispatched again. It walks them in the order they were sent, twice over.
type reconciler struct {
	*Client

	// fresh keeps up with the newest, for those that never arrived. It starts
	// over at any sign that Redis has lost some.
	fresh place

	// patrol takes a page a turn, to find such a sign.
	patrol place
}

type place struct {
	At time.Time `db:"queued_at"`
	ID uuid.UUID `db:"place"`
}

func (r *reconciler) turn(ctx context.Context) error {
	more, lost, err := r.page(ctx, &r.patrol)
	if !more {
		r.patrol = place{}
	}
	if lost > 0 {
		r.fresh = place{}
	}
	for began, n, more := time.Now(), 0, true; more && err == nil && time.Since(began) < upkeepEvery/2; lost += n {
		more, n, err = r.page(ctx, &r.fresh)
	}
	if err != nil {
		r.fresh = place{}
	}
	if lost > 0 {
		r.log.Warn("sending jobs again that Redis does not have", "jobs", lost)
	}
	return err
}

// page checks the deliveries after a place, and moves the place past them.
func (r *reconciler) page(ctx context.Context, after *place) (more bool, lost int, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var out []struct {
		delivery
		place
	}
	err = r.pool.Own.SelectContext(ctx, &out, `
		SELECT id, queue, delivery, queued_at, id AS place FROM lastcall_jobs
		WHERE (queued_at, id) > ($1, $2) AND queued_at < now() - interval '3 seconds'
		ORDER BY queued_at, id LIMIT $3`, after.At, after.ID, pageSize)
	if err != nil || len(out) == 0 {
		return false, 0, err
	}
	*after, more = out[len(out)-1].place, len(out) == pageSize

	refs := make([]queue.Ref, len(out))
	for i, d := range out {
		refs[i] = queue.Ref{Queue: d.Queue, ID: d.taskID()}
	}
	alive, err := r.queue.WillRun(ctx, refs)
	var missing []delivery
	for i, ok := range alive {
		if !ok {
			missing = append(missing, out[i].delivery)
		}
	}
	if missing == nil {
		return more, 0, err
	}
	ids, numbers := keysOf(missing)
	result, err := r.pool.Own.ExecContext(ctx, `
		UPDATE lastcall_jobs SET queued_at = NULL WHERE id = ANY (ARRAY(
			SELECT j.id FROM unnest($1::uuid[], $2::bigint[]) AS m(id, delivery) JOIN lastcall_jobs j USING (id, delivery)
			WHERE j.id = ANY ($1::uuid[]) AND j.queued_at IS NOT NULL FOR UPDATE OF j SKIP LOCKED))`, ids, numbers)
	if err != nil {
		return false, 0, err
	}
	n, err := result.RowsAffected()
	return more, int(n), err
}
