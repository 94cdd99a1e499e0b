package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/jobs"
)

type delivery struct {
	Event    int64 `json:"event"`
	Endpoint int64 `json:"endpoint"`
}

// backoff spreads eight attempts over some two and a half hours.
func backoff(attempt int) time.Duration { return time.Duration(attempt*attempt) * time.Minute }

// deliver sends one event to one endpoint. After a crash the receiver may get it
// twice, with the same Webhook-Id. The receipt is written exactly once.
func (s *service) deliver(ctx context.Context, d delivery) error {
	to, err := s.endpoint(ctx, d.Endpoint)
	if err != nil {
		return err
	}
	if to.DisabledFor != "" {
		return jobs.GiveUp(errors.New("the endpoint is disabled"))
	}
	if pause := time.Until(to.PausedUntil); pause > 0 {
		return jobs.Snooze(pause)
	}

	var body []byte
	if err := s.DB.GetContext(ctx, &body, "SELECT body FROM events WHERE id = $1", d.Event); err != nil {
		return err
	}
	if err := s.send(ctx, to, fmt.Sprint("event-", d.Event), body); err != nil {
		return err
	}

	return s.Tx(ctx, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO receipts VALUES ($1, $2)", d.Event, d.Endpoint); err != nil {
			return err
		}
		return jobs.Complete(ctx, tx, nil)
	})
}

// disable is called once for each delivery that has failed for good.
func (s *service) disable(ctx context.Context, tx *sqlx.Tx, job jobs.Job, d delivery) error {
	const query = "UPDATE endpoints SET disabled_for = $2 WHERE id = $1 AND disabled_for = ''"
	if _, err := tx.ExecContext(ctx, query, d.Endpoint, job.LastError); err != nil {
		return err
	}
	// However many fail together, the tenant gets one notice, once things are quiet.
	_, err := s.notices.SubmitTx(ctx, tx, notice{Tenant: job.Tenant},
		jobs.Unique("notice:"+job.Tenant), jobs.RunAt(time.Now().Add(s.NoticeAfter)))
	if err != nil {
		return err
	}
	_, err = s.Jobs.CancelTx(ctx, tx, job.ID) // or it would hold the deliveries behind it
	return err
}

type notice struct {
	Tenant string `json:"tenant"`
}

// notify writes to the log, where a real product would write to the tenant.
func (s *service) notify(ctx context.Context, n notice) error {
	var disabled []int64
	const query = "SELECT id FROM endpoints WHERE tenant = $1 AND disabled_for <> '' ORDER BY id"
	if err := s.DB.SelectContext(ctx, &disabled, query, n.Tenant); err != nil {
		return err
	}
	s.Log.WarnContext(ctx, "endpoints are disabled", "tenant", n.Tenant, "endpoints", disabled)
	return nil
}
