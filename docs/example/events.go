package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/gorilla/mux"
	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

type event struct {
	ID      int64
	Tenant  string
	Subject string // what it is about, such as "order-17"
	Body    []byte
}

// publish stores an event and its deliveries in one transaction: all exist, or none.
func (s *service) publish(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Subject string          `json:"subject"`
		Data    json.RawMessage `json:"data"`
	}
	if !api.Decode(w, r, &body) {
		return
	}
	if body.Subject == "" || body.Data == nil {
		api.Error(w, http.StatusBadRequest, "subject and data are required")
		return
	}

	ctx := r.Context()
	e := event{Tenant: mux.Vars(r)["tenant"], Subject: body.Subject, Body: body.Data}
	err := s.Tx(ctx, func(tx *sqlx.Tx) error {
		err := tx.GetContext(ctx, &e.ID, "INSERT INTO events (tenant, body) VALUES ($1, $2) RETURNING id", e.Tenant, e.Body)
		if err != nil {
			return err
		}
		return s.fanOut(ctx, tx, e)
	})
	if err != nil {
		jobs.Fail(w, r, err)
		return
	}
	api.JSON(w, http.StatusAccepted, map[string]int64{"id": e.ID})
}

// fanOut submits one delivery for each of the tenant's endpoints. Their options are
// all the scheduling that this service has.
func (s *service) fanOut(ctx context.Context, tx *sqlx.Tx, e event) error {
	var endpoints []int64
	err := tx.SelectContext(ctx, &endpoints, "SELECT id FROM endpoints WHERE tenant = $1 AND disabled_for = ''", e.Tenant)
	if err != nil {
		return err
	}
	var drafts []jobs.Draft
	for _, id := range endpoints {
		key := fmt.Sprint("endpoint:", id)
		drafts = append(drafts, s.deliveries.Draft(delivery{Event: e.ID, Endpoint: id},
			jobs.Tenant(e.Tenant),           // a noisy tenant does not delay a quiet one
			jobs.Limit(key, 2),              // a slow receiver takes two slots at most
			jobs.Rate(key, 50, time.Second), // a fast one is not flooded
			jobs.InOrder(key+":"+e.Subject), // "paid" never overtakes "created"
		))
	}
	_, err = s.Jobs.SubmitManyTx(ctx, tx, drafts)
	return err
}
