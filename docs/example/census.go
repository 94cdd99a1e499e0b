package main

import (
	"context"
	"time"
)

// census is a service of the product's own. It returns its errors, and leaves
// backing off and starting again to the supervisor.
func (p *product) census(ctx context.Context, ready func()) error {
	ready()
	for {
		var users int
		if err := p.DB.GetContext(ctx, &users, "SELECT count(*) FROM users"); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return err
		}
		p.Log.Info("census", "users", users)
		select {
		case <-time.After(p.CensusEvery):
		case <-ctx.Done():
			return nil
		}
	}
}
