package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/gorilla/mux"
	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/services/api"
)

type endpoint struct {
	ID          int64     `db:"id" json:"id"`
	URL         string    `db:"url" json:"url"`
	Secret      string    `db:"secret" json:"secret"`
	PausedUntil time.Time `db:"paused_until" json:"-"`
	DisabledFor string    `db:"disabled_for" json:"-"`
}

func (s *service) endpoint(ctx context.Context, id int64) (e endpoint, err error) {
	err = s.DB.GetContext(ctx, &e, "SELECT id, url, secret, paused_until, disabled_for FROM endpoints WHERE id = $1", id)
	return e, err
}

// addEndpoint answers with the secret by which the receiver checks signatures.
func (s *service) addEndpoint(w http.ResponseWriter, r *http.Request) {
	var body struct {
		URL string `json:"url"`
	}
	if !api.Decode(w, r, &body) {
		return
	}
	u, err := url.Parse(body.URL)
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		api.Error(w, http.StatusBadRequest, "url must be an http or https URL")
		return
	}

	e := endpoint{URL: u.String(), Secret: rand.Text()}
	const query = "INSERT INTO endpoints (tenant, url, secret) VALUES ($1, $2, $3) RETURNING id"
	if err := s.DB.GetContext(r.Context(), &e.ID, query, mux.Vars(r)["tenant"], e.URL, e.Secret); err != nil {
		api.Fail(w, r, err)
		return
	}
	api.JSON(w, http.StatusCreated, e)
}

// pauseEndpoint holds deliveries back while a receiver is down for maintenance.
func (s *service) pauseEndpoint(w http.ResponseWriter, r *http.Request) {
	var body struct {
		For api.Duration `json:"for"`
	}
	id, ok := s.findEndpoint(w, r)
	if !ok || !api.Decode(w, r, &body) {
		return
	}
	until := time.Now().Add(time.Duration(body.For))
	if _, err := s.DB.ExecContext(r.Context(), "UPDATE endpoints SET paused_until = $2 WHERE id = $1", id, until); err != nil {
		api.Fail(w, r, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// enableEndpoint undoes disable, once the receiver is mended. It gets the events from now on.
func (s *service) enableEndpoint(w http.ResponseWriter, r *http.Request) {
	id, ok := s.findEndpoint(w, r)
	if !ok {
		return
	}
	if _, err := s.DB.ExecContext(r.Context(), "UPDATE endpoints SET disabled_for = '' WHERE id = $1", id); err != nil {
		api.Fail(w, r, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// pingEndpoint has a test message sent. That needs no transaction, no order and no
// record, so it is a plain task.
func (s *service) pingEndpoint(w http.ResponseWriter, r *http.Request) {
	id, ok := s.findEndpoint(w, r)
	if !ok {
		return
	}
	if _, err := s.Queue.Enqueue(r.Context(), "endpoint:ping", id, asynq.MaxRetry(2)); err != nil {
		api.Fail(w, r, err)
		return
	}
	w.WriteHeader(http.StatusAccepted)
}

func (s *service) ping(ctx context.Context, id int64) error {
	to, err := s.endpoint(ctx, id)
	if err != nil {
		return err
	}
	return s.send(ctx, to, "ping-"+rand.Text(), []byte(`{"ping":true}`))
}

// findEndpoint answers the request itself unless its path names an endpoint of its tenant.
func (s *service) findEndpoint(w http.ResponseWriter, r *http.Request) (id int64, ok bool) {
	path := mux.Vars(r)
	err := s.DB.GetContext(r.Context(), &id, "SELECT id FROM endpoints WHERE id = $1 AND tenant = $2", path["id"], path["tenant"])
	switch {
	case errors.Is(err, sql.ErrNoRows):
		api.Error(w, http.StatusNotFound, "no such endpoint")
	case err != nil:
		api.Fail(w, r, err)
	}
	return id, err == nil
}
