package jobstore

import (
	"context"
	"slices"

	"github.com/lib/pq"
)

var (
	tradeKeyedSQL = statement("trade_keyed")
	renewSQL      = statement("renew")
	tidySQL       = statement("tidy")
	sweepSQL      = statement("sweep")
	payloadsSQL   = statement("payloads")
)

// KeyedNews is what only a deal in keyed jobs tells.
type KeyedNews struct {
	AfterTenants map[string]string // how far each queue has gone round its tenants
	Ready        []Lane            // all that have a turn. One with no name is for any worker to sort.
	Woken        []Lane            // those that were waiting for a key that this deal freed
	AlarmIn      *float64          // the seconds until a trade is needed, even with no free slot

	// ReportStarts asks for the claims to be in the next offer's Started, once they
	// have started. Their rates' spans begin then.
	ReportStarts bool
}

// TradeKeyed is [Worker.Trade] for keyed jobs. All their outcomes must go this way,
// as it also frees their keys. Workers take turns in it.
func (w *Worker) TradeKeyed(ctx context.Context, offer Offer) (Deal, error) {
	var queues, types, afterTenants pq.StringArray
	var jobs pq.Int64Array
	for _, want := range offer.Wants {
		queues = append(queues, want.Queue)
		types = append(types, want.Type)
		afterTenants = append(afterTenants, want.AfterTenant)
		jobs = append(jobs, int64(want.Jobs))
	}
	startedIDs, startedNumbers := refColumns(offer.Started)
	args := []any{w.name}
	args = append(args, outcomeColumns(offer.Outcomes)...)
	args = append(args, startedIDs, startedNumbers, queues, types, afterTenants, jobs, offer.Room, offer.TakeSuspect)
	deal, err := w.readDeal(ctx, tradeKeyedSQL, args)
	if err != nil {
		return Deal{}, err
	}

	for i := range deal.Keyed.Ready {
		deal.Keyed.Ready[i].Keyed = true
	}
	for _, want := range offer.Wants {
		deal.Lanes = append(deal.Lanes, Progress{More: slices.Contains(deal.Keyed.Ready, want.Lane)})
	}
	for _, c := range deal.Claims {
		c.Keyed = true
	}
	if len(deal.Claims) > 0 && deal.Claims[0].Payload == nil {
		return w.withPayloads(ctx, deal)
	}
	return deal, nil
}

// withPayloads reads the payloads that were too large to send under the lock.
func (w *Worker) withPayloads(ctx context.Context, deal Deal) (Deal, error) {
	var ids pq.StringArray
	byID := map[string]*Claim{}
	for _, c := range deal.Claims {
		ids = append(ids, c.ID)
		byID[c.ID] = c
	}
	var rows []struct {
		ID         string `db:"id"`
		Payload    []byte `db:"payload"`
		Checkpoint []byte `db:"checkpoint"`
	}
	if err := w.db.SelectContext(ctx, &rows, payloadsSQL, ids); err != nil {
		return Deal{}, err
	}
	for _, row := range rows {
		byID[row.ID].Payload = row.Payload
		byID[row.ID].Resume = row.Checkpoint
	}
	// The row of a job may have been deleted. A survey finds its hold.
	deal.Claims = slices.DeleteFunc(deal.Claims, func(c *Claim) bool { return c.Payload == nil })
	return deal, nil
}

// Tidy gets the dead rows of so many keyed jobs out of the way of claims: by a vacuum,
// or under an old snapshot by a new generation. For a role that does not own the tables,
// a vacuum does nothing.
func (s *Store) Tidy(ctx context.Context, jobs int) error {
	var canVacuum bool
	if err := s.pool.Own.GetContext(ctx, &canVacuum, renewSQL, jobs); err != nil || !canVacuum {
		return err
	}
	_, err := s.pool.Own.ExecContext(ctx, tidySQL)
	return err
}

// Sweep clears what cancelled jobs have left in lanes that nobody serves.
func (s *Store) Sweep(ctx context.Context) error {
	return ask(ctx, s.scans, func(ctx context.Context) error {
		_, err := s.pool.Own.ExecContext(ctx, sweepSQL)
		return err
	})
}
