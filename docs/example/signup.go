package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/mail"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

type user struct {
	ID int64 `json:"id"`
}

// signup stores the user and the job in one transaction: both exist, or neither.
func (p *product) signup(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Email string `json:"email"`
	}
	if !api.Decode(w, r, &body) {
		return
	}
	address, err := mail.ParseAddress(body.Email)
	if err != nil {
		api.Error(w, http.StatusBadRequest, "email is not an address")
		return
	}

	var u user
	err = p.Tx(r.Context(), func(tx *sqlx.Tx) error {
		err := tx.GetContext(r.Context(), &u.ID, "INSERT INTO users (email) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id", address.Address)
		if err == nil {
			_, err = p.Jobs.SubmitTx(r.Context(), tx, "user:welcome", u)
		}
		return err
	})
	switch {
	case errors.Is(err, sql.ErrNoRows):
		api.Error(w, http.StatusConflict, "that address has signed up already")
	case err != nil:
		api.Fail(w, r, err)
	default:
		api.JSON(w, http.StatusCreated, u)
	}
}

// welcome completes its job in its own transaction, so it takes effect once.
func (p *product) welcome(ctx context.Context, u user) error {
	return p.Tx(ctx, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, "UPDATE users SET welcomed_at = now() WHERE id = $1", u.ID); err != nil {
			return err
		}
		return jobs.Complete(ctx, tx, nil)
	})
}
