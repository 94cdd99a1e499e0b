package jobs

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// A Type submits the jobs of one type, whose payload is P.
type Type[P any] struct {
	client *Client // it has the defaults, and applies them to each submission
	name   string
}

// Define registers the handler of a type, whose payload is P as JSON. Call it in
// setup. The defaults apply wherever this program submits the type: through the
// result, by name, by POST /jobs or on a schedule. A submission's own options
// override them. A mistake in them keeps the app from starting.
//
// A handler that submits its own type finds it in a variable or field that is
// declared first:
//
//	var crawl *jobs.Type[Page]
//	crawl = jobs.Define(a.Jobs, "crawl", func(ctx context.Context, p Page) error {
//		_, err := crawl.Submit(ctx, p.Next())
//		return err
//	})
func Define[P any](c *Client, name string, handler func(context.Context, P) error, defaults ...Option) *Type[P] {
	jobstore.Define(c.store(), executor.Typed(name, handler), defaults)
	return &Type[P]{client: c, name: name}
}

// Name is what [Define] was given, for a schedule or a [Filter].
func (t *Type[P]) Name() string { return t.name }

// Submit stores a job, and returns once it is committed.
func (t *Type[P]) Submit(ctx context.Context, payload P, opts ...Option) (Job, error) {
	return t.client.Submit(ctx, t.name, &payload, opts...) // by pointer, or a []byte would be taken for JSON
}

// SubmitTx stores a job in the caller's transaction. It runs if and only if
// that commits.
func (t *Type[P]) SubmitTx(ctx context.Context, tx *sqlx.Tx, payload P, opts ...Option) (Job, error) {
	return t.client.SubmitTx(ctx, tx, t.name, &payload, opts...)
}
