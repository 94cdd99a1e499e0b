package jobs

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// A Draft is the arguments of one submission. [Type.Draft] makes one whose payload
// the compiler checks.
type Draft struct {
	Type    string
	Payload any
	Options []Option
}

// Draft describes a job for [Client.SubmitMany], and stores nothing.
func (t *Type[P]) Draft(payload P, opts ...Option) Draft {
	return Draft{Type: t.name, Payload: &payload, Options: opts} // by pointer, as in Submit
}

// SubmitMany stores all the jobs or none, and returns them in the same order once they
// are committed. Keys and orders act as if the jobs were submitted one by one. An error
// about one job names its index.
//
// It may take a connection of the app's DB. The whole has no time limit but ctx.
func (c *Client) SubmitMany(ctx context.Context, drafts []Draft) ([]Job, error) {
	return c.submitMany(ctx, drafts, func(b *jobstore.Bulk) error { return c.store().SubmitMany(ctx, b) })
}

// SubmitManyTx is [Client.SubmitMany] in the caller's transaction. The jobs run if and
// only if it returns no error and that commits.
func (c *Client) SubmitManyTx(ctx context.Context, tx *sqlx.Tx, drafts []Draft) ([]Job, error) {
	return c.submitMany(ctx, drafts, func(b *jobstore.Bulk) error { return c.store().SubmitManyTx(ctx, tx, b) })
}

func (c *Client) submitMany(ctx context.Context, drafts []Draft, store func(*jobstore.Bulk) error) ([]Job, error) {
	bulk := c.newBulk(ctx, len(drafts), func(i int) Draft { return drafts[i] })
	if err := store(bulk); err != nil {
		return nil, err
	}
	stored := make([]Job, len(drafts))
	for i, sub := range bulk.Submissions {
		stored[i] = Job(sub.Job)
	}
	return stored, nil
}

func (c *Client) newBulk(ctx context.Context, total int, draftAt func(index int) Draft) *jobstore.Bulk {
	return jobstore.NewBulk(total, func(index int) (*submission, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		draft := draftAt(index)
		return jobstore.Prepare(ctx, c.store(), draft.Type, draft.Payload, draft.Options)
	})
}
