package jobs

import (
	"context"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// Progress is how far a job has come. It has two fields of type int64: Done, and
// Total, which is zero if it is not known.
type Progress = jobstore.JobProgress

// SetProgress reports how far the handler's job has come. It only takes a note, so a
// tight loop may call it. The latest note is stored twice a second, and when the handler
// returns. In a plain task it does nothing.
func SetProgress(ctx context.Context, done, total int64) {
	if claim, err := jobstore.ClaimOf(ctx); err == nil {
		claim.SetProgress(Progress{Done: max(done, 0), Total: max(total, 0)})
	}
}
