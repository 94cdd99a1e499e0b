package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/migrate"
)

func reversible(table string) string {
	return fmt.Sprintf("-- +goose Up\nCREATE TABLE %[1]s ();\n-- +goose Down\nDROP TABLE %[1]s;\n", table)
}

func undoLast(ctx context.Context, m *migrate.Migrator) error {
	last, err := m.Last(ctx)
	if err != nil {
		return err
	}
	return m.Down(ctx, last)
}

// programs lists the program's migrations, with a + for each that is applied.
func programs(t *testing.T, m *migrate.Migrator) string {
	t.Helper()
	all, err := m.Status(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, migration := range all {
		if !migration.Lastcalls {
			names = append(names, map[bool]string{true: "+"}[migration.Applied]+migration.String())
		}
	}
	return strings.Join(names, " ")
}

func TestDownUndoesWhatWasAppliedLast(t *testing.T) {
	t.Parallel()
	cfg, ctx := apptest.Servers(t), t.Context()
	older, _ := build(t, cfg, "3_c.sql", reversible("c"))
	merged, _ := build(t, cfg, "2_b.sql", reversible("b"), "3_c.sql", reversible("c"))
	if err := older.Up(ctx); err != nil {
		t.Fatal(err)
	}
	asked, err := older.Last(ctx)
	if err = errors.Join(err, merged.Up(ctx)); err != nil {
		t.Fatal(err)
	}
	if err := merged.Down(ctx, asked); !strings.Contains(fmt.Sprint(err), "is now 2_b.sql") {
		t.Error("after a migration that came between the question and the answer:", err)
	}
	if err := undoLast(ctx, older); !strings.Contains(fmt.Sprint(err), "not in this build") {
		t.Error(err)
	}
	if got := programs(t, older); got != "+migration 2 +3_c.sql" {
		t.Error(got)
	}
	if err := undoLast(ctx, merged); err != nil || programs(t, merged) != "2_b.sql +3_c.sql" {
		t.Error(err, programs(t, merged))
	}
	if err := merged.Up(ctx); err != nil { // which needs the table gone
		t.Error(err)
	}
}

func TestAMigrationThatCannotBeUndoneStaysApplied(t *testing.T) {
	t.Parallel()
	for down, want := range map[string]string{
		"":                                       "no statement under",
		"-- +goose Down\n-- later\n":             "no statement under",
		"-- +goose Down\nDROP TABLE a;\nOOPS;\n": "OOPS",
	} {
		m, pool := build(t, apptest.Servers(t), "1_a.sql", "-- +goose Up\nCREATE TABLE a ();\n"+down)
		err := errors.Join(m.Up(t.Context()), undoLast(t.Context(), m))
		if !strings.Contains(fmt.Sprint(err), want) || programs(t, m) != "+1_a.sql" {
			t.Error(err, programs(t, m))
		}
		pool.DB.MustExec("SELECT FROM a")
	}
}

func TestDownWaitsForTheLockAndLeavesNoSettingBehind(t *testing.T) {
	t.Parallel()
	m, pool := build(t, apptest.Servers(t), "1_a.sql", reversible("a")+"SET ROLE pg_monitor;\n")
	if err := m.Up(t.Context()); err != nil {
		t.Fatal(err)
	}
	holder := pool.DB.MustBegin()
	holder.MustExec(fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", 0x6c61737463616c6c))
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if err := undoLast(ctx, m); err == nil || programs(t, m) != "+1_a.sql" {
		t.Error("it did not wait:", err)
	}
	if err := errors.Join(holder.Rollback(), undoLast(t.Context(), m)); err != nil || programs(t, m) != "1_a.sql" {
		t.Error(err)
	}
}
