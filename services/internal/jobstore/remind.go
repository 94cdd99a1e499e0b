package jobstore

import "context"

// Remind has every worker look for jobs now. It is for a process that has
// submitted its last: no later announcement will cover one that was left out.
func (s *Store) Remind(ctx context.Context) error {
	_, err := s.pool.Own.ExecContext(ctx, "NOTIFY lastcall_jobs") // which Listen hears as a zero announcement
	return err
}
