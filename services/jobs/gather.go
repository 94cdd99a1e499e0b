package jobs

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// ErrChildFailed means that some children of a [Type.Gather] have failed for good, or
// were cancelled.
var ErrChildFailed = errors.New("not all children completed")

// Gather submits a child of the running job for each payload, and returns the children
// in the payloads' order, with their results, once all have ended.
//
// Until then it returns an error that the handler must return. The job then waits with no
// slot and no attempt spent, and its handler runs again from the top. The children are
// submitted exactly once: a later run finds them by name, and its payloads and options are
// ignored. The name must differ from those of the job's other gathers, steps and sleeps.
//
// If some children did not complete, it returns them all, and an [ErrChildFailed] that names
// those. A handler that returns this fails for good. [Client.Retry] of the job then retries
// only those children. [Client.Cancel] of the job cancels its descendants.
//
// Children cannot be [Unique], have an [IdempotencyKey], or be [InOrder] with the key of an
// ancestor. They may share its [Limit]. Gather uses a connection of the app's DB.
func (t *Type[P]) Gather(ctx context.Context, name string, payloads []P, opts ...Option) ([]Job, error) {
	parent, err := jobstore.ClaimOf(ctx)
	if err != nil {
		return nil, err
	}
	bulk := t.client.newBulk(ctx, len(payloads), func(i int) Draft { return t.Draft(payloads[i], opts...) })
	rows, err := parent.Gather(ctx, name, bulk)
	if err != nil {
		return nil, fmt.Errorf("gather %q: %w", name, err)
	}
	children := make([]Job, len(rows))
	for i, row := range rows {
		children[i] = Job(row)
		if len(row.Result) == 0 {
			children[i].Result = nil // which encodes as null, where an empty one fails
		}
	}
	if setbacks := describeSetbacks(children); setbacks != "" {
		return children, GiveUp(fmt.Errorf("gather %q: %w: %s", name, ErrChildFailed, setbacks))
	}
	return children, nil
}

// describeSetbacks names the first children that have failed or were cancelled, and counts the rest.
func describeSetbacks(children []Job) string {
	const mostNamed = 10
	var named []string
	unnamed := 0
	for i, child := range children {
		switch {
		case child.Status != Failed && child.Status != Cancelled:
		case len(named) == mostNamed:
			unnamed++
		case child.Status == Failed:
			named = append(named, fmt.Sprintf("job %s at index %d failed: %.300s", child.ID, i, child.LastError))
		default:
			named = append(named, fmt.Sprintf("job %s at index %d was cancelled", child.ID, i))
		}
	}
	if unnamed > 0 {
		named = append(named, fmt.Sprintf("and %d more", unnamed))
	}
	return strings.Join(named, "; ")
}
