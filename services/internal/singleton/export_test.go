package singleton

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// Lease opens a lease to the tests, which need package apptest and so stand outside.
type Lease struct {
	Take, Renew func(context.Context) (bool, error)
	Release     func(context.Context) error
}

func NewLease(db *sqlx.DB, holder string, term int64) Lease {
	l := lease{db: db, name: "only", holder: holder, term: term}
	return Lease{l.take, l.renew, l.release}
}
