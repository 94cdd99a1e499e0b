package singleton

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"
)

// callTimeout bounds one statement.
const callTimeout = 3 * time.Second

// A lease is one holder's right to run a singleton once.
//
// Each call is one statement that needs nothing of its session, and is safe to
// send twice. The term keeps one that arrives late from touching a newer lease of
// the same holder. Only the server's clock says when a lease has expired.
type lease struct {
	db           *sqlx.DB
	name, holder string
	term         int64
}

// take reports whether the lease is now the holder's. While it is another's, the
// statement only reads: a conflict would lock the row, and so write to the disk.
func (l lease) take(ctx context.Context) (bool, error) {
	return l.exec(ctx, `
		INSERT INTO lastcall_singletons AS s (name, holder, term, expires_at)
		SELECT $1::text, $2::text, $3::bigint, now() + make_interval(secs => $4)
		WHERE NOT EXISTS (SELECT FROM lastcall_singletons WHERE name = $1 AND holder <> $2 AND expires_at > now())
		ON CONFLICT (name) DO UPDATE
		SET holder = $2, term = $3, expires_at = greatest(s.expires_at, excluded.expires_at)
		WHERE s.expires_at <= now() OR s.holder = $2 AND s.term <= $3`,
		l.name, l.holder, l.term, leaseFor.Seconds())
}

// renew reports whether the lease is still the holder's.
func (l lease) renew(ctx context.Context) (bool, error) {
	return l.exec(ctx, `
		UPDATE lastcall_singletons SET expires_at = greatest(expires_at, now() + make_interval(secs => $4))
		WHERE name = $1 AND holder = $2 AND term = $3`,
		l.name, l.holder, l.term, leaseFor.Seconds())
}

// release also gives up a lease of an earlier term that could not be released.
func (l lease) release(ctx context.Context) error {
	_, err := l.exec(ctx, `DELETE FROM lastcall_singletons WHERE name = $1 AND holder = $2 AND term <= $3`,
		l.name, l.holder, l.term)
	return err
}

func (l lease) exec(ctx context.Context, statement string, args ...any) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := l.db.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// ReleaseAll gives up the leases of an instance. It is safe to repeat. The caller
// must know that the process is gone.
func ReleaseAll(ctx context.Context, db *sqlx.DB, instance string) error {
	_, err := db.ExecContext(ctx, `DELETE FROM lastcall_singletons WHERE holder = $1`, instance)
	return err
}
