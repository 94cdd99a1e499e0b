package jobs

import (
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/internal/strictjson"
)

// OnFailure has hook called when a job of this type has failed for good, whatever the
// cause. What it does through tx happens exactly once for that failure. Call it in setup.
//
// The hook runs as a job of its own, of the type "NAME:on-failure", in the same queue and
// with no keys. If it returns an error or panics, tx is rolled back and it is tried again,
// 25 times in all. It is skipped if the job has been retried by then, but not if that has
// been cancelled. A payload that does not fit P is P's zero value; job.Payload has its JSON.
//
// The job is locked meanwhile, so change it only with [Client.RetryTx] or [Client.CancelTx].
// Postgres ends tx if it stays idle for 20 s: leave slow calls to a job that the hook submits.
func (t *Type[P]) OnFailure(hook func(ctx context.Context, tx *sqlx.Tx, job Job, payload P) error) {
	if hook == nil {
		panic(fmt.Sprintf("job type %q: OnFailure needs a function", t.name))
	}
	t.client.store().OnFailure(t.name, func(ctx context.Context, tx *sqlx.Tx, failed jobstore.Job) error {
		return hook(ctx, tx, Job(failed), payloadOrZero[P](failed.Payload))
	})
}

// payloadOrZero survives a payload that cannot be decoded, as that may be why the job failed.
func payloadOrZero[P any](data []byte) (zero P) {
	defer func() { _ = recover() }() // of P's own UnmarshalJSON
	var payload P
	if err := strictjson.Decode(data, &payload, false); err != nil {
		return zero
	}
	return payload
}

// RetryTx is [Client.Retry] in the caller's transaction. It waits for the job's row,
// and locks it until the commit.
func (c *Client) RetryTx(ctx context.Context, tx *sqlx.Tx, id string) (Job, error) {
	job, err := c.store().RetryTx(ctx, tx, id)
	return Job(job), err
}

// CancelTx is [Client.Cancel] in the caller's transaction. It waits for the job's row,
// and locks it until the commit. In a hook, it lets the jobs behind a failed one go on.
func (c *Client) CancelTx(ctx context.Context, tx *sqlx.Tx, id string) (Job, error) {
	job, err := c.store().CancelTx(ctx, tx, id)
	return Job(job), err
}
