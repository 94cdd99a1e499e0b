package ledger

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
)

// Limit is the maximum of each limit.
const Limit = 2

// Keys are those of a job. An empty one is none.
type Keys struct{ Limit, Order, Tenant string }

// KeysOf gives a quarter of the jobs a limit and a tenant, a quarter an order, and a quarter all three.
func KeysOf(id int) (keys Keys) {
	n := id / 10 // every tenth request is for a job
	if n%2 == 1 {
		keys.Limit = fmt.Sprint("limit", n/4%2)
		keys.Tenant = fmt.Sprint("tenant", n%5)
	}
	if n%4 >= 2 {
		keys.Order = fmt.Sprint("order", n%3)
	}
	return keys
}

// RunsFile is where the runs of jobs are noted, beside a ledger.
func RunsFile(ledger string) string { return ledger + ".runs" }

// WorkAsJob is Work between the lines "begin JOB RUN" and "end JOB RUN". Both are
// written within the run, so two runs that overlap in the file did overlap.
func WorkAsJob(ctx context.Context, id int) error {
	path, run := RunsFile(os.Getenv("LEDGER")), rand.Text()
	if err := appendLine(path, "begin", id, run); err != nil {
		return err
	}
	workErr := Work(ctx, id)
	if err := appendLine(path, "end", id, run); err != nil {
		return err
	}
	return workErr
}
