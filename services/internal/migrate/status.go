package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
)

// A Migration is one that this build has, or that the database has had.
type Migration struct {
	Version   int64     `db:"version_id"`
	AppliedAt time.Time `db:"applied_at"`
	Applied   bool      `db:"is_applied"`
	Lastcalls bool      // and not the program's

	source *goose.Source
}

// Known reports whether this build has the migration.
func (m Migration) Known() bool { return m.source != nil }

func (m Migration) String() string {
	if m.Known() && m.source.Path != "" {
		return m.source.Path
	}
	return fmt.Sprint("migration ", m.Version)
}

// Status lists lastcall's migrations and then the program's, each by version.
// It changes nothing.
func (m *Migrator) Status(ctx context.Context) ([]Migration, error) {
	var all []Migration
	for i, s := range m.sets {
		migrations, err := s.applied(ctx, m.pool.Own)
		if err != nil {
			return nil, err
		}
		for _, source := range s.without(migrations) {
			migrations = append(migrations, Migration{Version: source.Version, source: source})
		}
		slices.SortFunc(migrations, func(a, b Migration) int { return cmp.Compare(a.Version, b.Version) })
		for _, migration := range migrations {
			migration.Lastcalls = i == 0
			all = append(all, migration)
		}
	}
	return all, nil
}

// Database returns the name of the database.
func (m *Migrator) Database(ctx context.Context) (name string, err error) {
	err = m.pool.Own.GetContext(ctx, &name, "SELECT current_database()")
	return name, err
}

// applied lists migrations in the order in which they were applied. It only reads:
// goose's own check creates the version table, which fails when several processes
// do it at once.
func (s *set) applied(ctx context.Context, db *sqlx.DB) ([]Migration, error) {
	table, err := s.findTable(ctx, db)
	if err != nil || table == "" {
		return nil, err
	}
	var applied []Migration
	err = db.SelectContext(ctx, &applied, `
		SELECT version_id, is_applied, coalesce(tstamp::timestamptz, 'epoch') AS applied_at
		FROM `+table+` WHERE is_applied AND version_id > 0 ORDER BY id`)
	sources := map[int64]*goose.Source{}
	for _, source := range s.sources {
		sources[source.Version] = source
	}
	for i, migration := range applied {
		applied[i].source = sources[migration.Version]
	}
	return applied, err
}

// without returns the set's sources other than these.
func (s *set) without(migrations []Migration) []*goose.Source {
	listed := map[int64]bool{}
	for _, migration := range migrations {
		listed[migration.Version] = true
	}
	return slices.DeleteFunc(slices.Clone(s.sources), func(source *goose.Source) bool { return listed[source.Version] })
}
