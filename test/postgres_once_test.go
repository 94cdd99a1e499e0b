package test

import (
	"testing"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/test/rig"
)

func TestAnApplicationsStatementIsNeverSentTwice(t *testing.T) {
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	server.DB.MustExec(`
		CREATE TABLE charges (name text);
		CREATE PROCEDURE charge(name text) LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO charges VALUES (name);
			COMMIT;
			PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
		END $$`)
	db := openPostgres(t, rig.DatabaseURL(server.Port)).DB
	prepared, err := db.Prepare("CALL charge($1)")
	rig.Must(t, err)
	defer prepared.Close()

	calls := map[string]func() error{
		"plain": func() error {
			_, err := db.Exec("CALL charge('plain')")
			return err
		},
		"query": func() error {
			return db.QueryRow("CALL charge($1)", "query").Scan()
		},
		"prepared": func() error {
			_, err := prepared.Exec("prepared")
			return err
		},
	}
	for name, call := range calls {
		if err := call(); !postgres.IsOutage(err) {
			t.Errorf("%s: %v; want an outage", name, err)
		}
		var charges int
		rig.Must(t, db.Get(&charges, "SELECT count(*) FROM charges WHERE name = $1", name))
		if charges != 1 {
			t.Errorf("%s: took effect %d times", name, charges)
		}
	}
}
