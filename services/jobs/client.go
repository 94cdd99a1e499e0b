package jobs

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// A Client submits jobs and looks them up. An app has one as Jobs.
type Client jobstore.Store

func (c *Client) store() *jobstore.Store { return (*jobstore.Store)(c) }

// Submit stores a job whose payload is encoded as JSON, and returns once it is
// committed. A []byte is taken to be JSON already.
func (c *Client) Submit(ctx context.Context, jobType string, payload any, opts ...Option) (Job, error) {
	submission, err := jobstore.Prepare(ctx, c.store(), jobType, payload, opts)
	if err != nil {
		return Job{}, err
	}
	job, err := c.store().Submit(ctx, submission)
	return Job(job), err
}

// SubmitTx stores a job in the caller's transaction. It runs if and only if
// that commits.
func (c *Client) SubmitTx(ctx context.Context, tx *sqlx.Tx, jobType string, payload any, opts ...Option) (Job, error) {
	submission, err := jobstore.Prepare(ctx, c.store(), jobType, payload, opts)
	if err != nil {
		return Job{}, err
	}
	job, err := c.store().SubmitTx(ctx, tx, submission)
	return Job(job), err
}

// Preview returns the job that Submit would store, or the error with which it
// would refuse these arguments.
func (c *Client) Preview(jobType string, payload any, opts ...Option) (Job, error) {
	submission, err := jobstore.Prepare(context.Background(), c.store(), jobType, payload, opts)
	if err != nil {
		return Job{}, err
	}
	return Job(submission.Job), nil
}

// Get returns the job with this ID.
func (c *Client) Get(ctx context.Context, id string) (Job, error) {
	job, err := c.store().Get(ctx, id)
	return Job(job), err
}

// Retry gives a failed or cancelled job a fresh set of attempts, and starts a
// pending one now. Its checkpoint stays. Its run retries those of its children that
// had failed or were cancelled.
func (c *Client) Retry(ctx context.Context, id string) (Job, error) {
	job, err := c.store().Retry(ctx, id)
	return Job(job), err
}

// Cancel ends a job that has not completed, or dismisses a failed one. A running
// handler's context ends within a few seconds, and its outcome no longer counts.
// The job's descendants are cancelled too.
func (c *Client) Cancel(ctx context.Context, id string) (Job, error) {
	job, err := c.store().Cancel(ctx, id)
	return Job(job), err
}

// A Filter selects a page of jobs. Its zero value is the newest 50.
type Filter struct {
	Status      Status
	Type, Queue string
	Before      string // the last ID of the previous page
	Limit       int    // at most 200
}

// List returns jobs, the newest first.
func (c *Client) List(ctx context.Context, f Filter) ([]Job, error) {
	rows, err := c.store().List(ctx, jobstore.Filter(f))
	if err != nil {
		return nil, err
	}
	page := make([]Job, len(rows))
	for i, row := range rows {
		page[i] = Job(row)
	}
	return page, nil
}
