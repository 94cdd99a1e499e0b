package main

import (
	"context"
	"time"
)

// census is a service of the program's own. It returns its errors, and leaves
// backing off and starting again to the supervisor.
func (s *service) census(ctx context.Context, ready func()) error {
	ready()
	for {
		var endpoints int
		if err := s.DB.GetContext(ctx, &endpoints, "SELECT count(*) FROM endpoints"); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return err
		}
		s.Log.Info("census", "endpoints", endpoints)
		select {
		case <-time.After(s.CensusEvery):
		case <-ctx.Done():
			return nil
		}
	}
}
