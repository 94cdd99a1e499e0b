package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"
)

// Last returns the program's migration that was applied last, or the reason why
// it cannot be undone. That need not be the highest, as branches merge in any order.
func (m *Migrator) Last(ctx context.Context) (Migration, error) {
	if len(m.sets) < 2 {
		return Migration{}, errors.New("the program has no migrations, and lastcall's own are never undone")
	}
	s := m.sets[1]
	applied, err := s.applied(ctx, m.pool.Own)
	if err != nil {
		return Migration{}, err
	}
	if len(applied) == 0 {
		return Migration{}, errors.New("none of the program's migrations is applied, and lastcall's own are never undone")
	}
	last := applied[len(applied)-1]
	if !last.Known() {
		return Migration{}, fmt.Errorf("%s was applied last, and is not in this build; use the build that has it", last)
	}
	return last, s.checkReversible(last.source)
}

// checkReversible refuses a file with no way down, of which goose would delete
// the record and leave the effects.
func (s *set) checkReversible(source *goose.Source) error {
	if source.Type != goose.TypeSQL {
		return nil
	}
	content, err := fs.ReadFile(s.files, source.Path)
	if err != nil {
		return err
	}
	down := downSection.FindString(string(content))
	if strings.TrimSpace(comments.ReplaceAllString(down, "$1 ")) == "" {
		return fmt.Errorf("%s has no statement under `-- +goose Down`; if there is nothing to undo, write `SELECT;` there",
			source.Path)
	}
	return nil
}

// Down undoes a migration that Last returned, unless that has changed since.
func (m *Migrator) Down(ctx context.Context, migration Migration) error {
	return withLock(ctx, m.pool.Own, m.log, func(ctx context.Context, held *lock) error {
		last, err := m.Last(ctx)
		if err != nil {
			return err
		}
		if last.Version != migration.Version {
			return fmt.Errorf("the last migration is now %s, and no longer %s; nothing was changed", last, migration)
		}
		return m.apply(ctx, m.sets[1], last.source, down, held)
	})
}
