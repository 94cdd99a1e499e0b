package test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"database/sql"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/test/rig"
)

func openPostgres(t *testing.T, url string) *postgres.Pool {
	t.Helper()
	cfg := config.Defaults()
	cfg.DatabaseURL, cfg.HealthCheckTimeout = url, 10*time.Second
	pool, err := postgres.Open(cfg, slog.New(slog.DiscardHandler))
	rig.Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// fillPool leaves so many connections idle.
func fillPool(t *testing.T, db *sqlx.DB, n int) {
	t.Helper()
	for range n {
		conn, err := db.Conn(t.Context())
		rig.Must(t, err)
		defer conn.Close()
	}
}

// endSessions returns once every other client's connection is closed.
func endSessions(server rig.Postgres) {
	server.DB.MustExec(`SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`)
}

// turnOnTLS restarts a server with a new certificate, whose file it returns.
func turnOnTLS(t *testing.T, server rig.Postgres) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		DNSNames: []string{"localhost"},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(t, err)
	data := filepath.Join(server.Dir, "data")
	write := func(name, kind string, der []byte) string {
		text := pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
		var object int
		rig.Must(t, server.DB.Get(&object, "SELECT lo_from_bytea(0, $1)", text))
		server.DB.MustExec("SELECT lo_export($1, $2)", object, name) // so that the server's user owns it
		path := filepath.Join(data, name)
		rig.Must(t, os.Chmod(path, 0o600))
		return path
	}
	write("server.key", "PRIVATE KEY", secret)
	path := write("server.crt", "CERTIFICATE", certificate)
	server.DB.MustExec("ALTER SYSTEM SET ssl = on")
	server.Down()
	server.Up()
	return path
}

func TestAPostgresConnectionThatDiedIdleCostsNoCall(t *testing.T) {
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	turnOnTLS(t, server)
	server.DB.MustExec("CREATE TABLE calls (name text PRIMARY KEY)")
	const insert = "INSERT INTO calls VALUES ($1)"
	uses := map[string]func(context.Context, *sqlx.DB, string) error{
		"statement": func(ctx context.Context, db *sqlx.DB, name string) error {
			_, err := db.ExecContext(ctx, insert, name)
			return err
		},
		"transaction": func(ctx context.Context, db *sqlx.DB, name string) error {
			return postgres.InTx(ctx, db, func(tx *sqlx.Tx) error {
				_, err := tx.Exec(insert, name)
				return err
			})
		},
		"connection": func(ctx context.Context, db *sqlx.DB, name string) error {
			conn, err := db.Conn(ctx)
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.ExecContext(ctx, insert, name)
			return err
		},
	}
	forget := func(link *rig.Link, fate rig.Fate) {
		link.Forget(fate)
		time.Sleep(1100 * time.Millisecond) // what makes a connection idle
	}
	for death, kill := range map[string]func(*rig.Link){
		"closed":    func(*rig.Link) { endSessions(server) },
		"reset":     func(link *rig.Link) { forget(link, rig.Reset) },
		"swallowed": func(link *rig.Link) { forget(link, rig.Swallow) },
	} {
		link := rig.NewLink(t, server.Port)
		port := link.Port
		if death == "closed" {
			port = server.Port
		}
		var calls []func()
		for _, mode := range []string{"disable", "require"} {
			for use, call := range uses {
				for _, which := range []string{"DB", "Own"} {
					pool := openPostgres(t, rig.DatabaseURL(port)+"&sslmode="+mode)
					db := map[string]*sqlx.DB{"DB": pool.DB, "Own": pool.Own}[which]
					fillPool(t, db, 3) // more than database/sql tries
					calls = append(calls, func() {
						defer pool.Close()
						ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
						defer cancel()
						name := strings.Join([]string{death, mode, use, which}, " ")
						if err := call(ctx, db, name); err != nil {
							t.Errorf("%s: %v", name, err)
						}
					})
				}
			}
		}
		kill(link)
		var all sync.WaitGroup
		for _, call := range calls {
			all.Go(call)
		}
		all.Wait()
	}
}

func TestOwnQueriesIgnoreTheRolesDefaults(t *testing.T) {
	need(t, "pgbouncer")
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	server.DB.MustExec(`CREATE TABLE counter AS SELECT 0 AS n;
		CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
		ALTER ROLE postgres SET default_transaction_isolation = serializable;
		ALTER ROLE postgres SET lock_timeout = '1ms';
		ALTER ROLE postgres SET statement_timeout = '4s';
		ALTER ROLE postgres SET idle_in_transaction_session_timeout = '1min';
		ALTER ROLE postgres SET DateStyle = 'German'`)
	const show = `SELECT concat_ws(' ', current_setting('transaction_isolation'), current_setting('lock_timeout'),
		current_setting('statement_timeout'), current_setting('idle_in_transaction_session_timeout'),
		current_setting('DateStyle'))`
	const ours, theirs = "read committed 0 0 1min ISO, MDY", "serializable 1ms 4s 1min ISO, MDY"
	ignoring := "ignore_startup_parameters = default_transaction_isolation, lock_timeout, statement_timeout"

	for route, port := range map[string]int{
		"direct":                server.Port,
		"a pooler that refuses": server.NewPgBouncer("", "default_pool_size = 2"),
		"a pooler that ignores": server.NewPgBouncer("", "default_pool_size = 2", ignoring),
	} {
		pool := openPostgres(t, rig.DatabaseURL(port))
		var callers sync.WaitGroup
		for range 6 {
			callers.Go(func() {
				for range 20 {
					if _, err := pool.Own.Exec("UPDATE counter SET n = n + $1", 1); err != nil {
						t.Errorf("%s: %v", route, err)
						return
					}
				}
			})
		}
		callers.Wait()

		var got string
		rig.Must(t, pool.Own.Get(&got, show+" WHERE $1", true))
		equal(t, route+", a statement", got, ours)
		rig.Must(t, postgres.InTx(t.Context(), pool.Own, func(tx *sqlx.Tx) error { return tx.Get(&got, show) }))
		equal(t, route+", a transaction", got, ours)
		rig.Must(t, pool.DB.Get(&got, show))
		equal(t, route+", the application", got, theirs)

		var texts [][]byte
		rig.Must(t, pool.Own.Select(&texts, "SELECT to_json(n) FROM generate_series(1, $1::int) AS n", 3))
		equal(t, route+", rows", fmt.Sprintf("%s", texts), "[1 2 3]")
		err := pool.Own.Select(new([]int), "INSERT INTO once VALUES (1), (1) RETURNING n")
		equal(t, route+", a failed commit is reported", postgres.IsRefusal(err), true)
		pool.Own.MustExec("CREATE INDEX CONCURRENTLY ON once (n)")
	}
}

func TestOwnQueriesOutliveAChangeOfDefaultBehindPgBouncer(t *testing.T) {
	need(t, "pgbouncer")
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	server.DB.MustExec("CREATE TABLE counter AS SELECT 0 AS n")
	pool := openPostgres(t, rig.DatabaseURL(server.NewPgBouncer("")))
	fillPool(t, pool.Own, 6)
	server.DB.MustExec("ALTER SYSTEM SET default_transaction_isolation = serializable")
	server.DB.MustExec("SELECT pg_reload_conf()")
	var callers sync.WaitGroup
	for range 6 {
		callers.Go(func() {
			for range 30 {
				_, err := pool.Own.Exec("UPDATE counter SET n = n + 1 WHERE pg_sleep(0.001) IS NOT NULL")
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	var n int
	rig.Must(t, server.DB.Get(&n, "SELECT n FROM counter"))
	equal(t, "updates", n, 180)
}

func TestAnOwnQueryIsOneRoundTrip(t *testing.T) {
	need(t, "pgbouncer")
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	measure := func(route string, port int) {
		link := rig.NewLink(t, port)
		pool := openPostgres(t, rig.DatabaseURL(link.Port))
		rig.Must(t, pool.Ping(t.Context()))
		before := link.Requests()
		for i := range 100 {
			rig.Must(t, pool.Own.Get(new(int), "SELECT $1::int", i))
		}
		if trips := link.Requests() - before; trips > 102 { // a stalled machine makes a connection idle
			t.Errorf("%s: 100 queries took %d round trips", route, trips)
		}
	}
	server.DB.MustExec("ALTER ROLE postgres SET statement_timeout = '30s'")
	measure("direct", server.Port)
	measure("behind PgBouncer", server.NewPgBouncer(""))
	server.DB.MustExec("ALTER ROLE postgres SET default_transaction_isolation = serializable")
	measure("direct and serializable", server.Port)
}

// resumes checks that within 5 s, six calls at once all succeed.
func resumes(t *testing.T, what string, call func() error) {
	t.Helper()
	var err error
	succeeds := func() bool {
		errs := make([]error, 6)
		var callers sync.WaitGroup
		for i := range errs {
			callers.Go(func() { errs[i] = call() })
		}
		callers.Wait()
		if err = errors.Join(errs...); err != nil && !postgres.IsOutage(err) {
			t.Errorf("%s: not taken for an outage: %v", what, err)
		}
		return err == nil
	}
	if !rig.Within(5*time.Second+slack, succeeds) {
		t.Errorf("%s did not resume: %v", what, err)
	}
}

// waysToWrite each have a pool, so that none is helped by another's discovery.
func waysToWrite(t *testing.T, url string) map[string]func() error {
	t.Helper()
	const insert = "INSERT INTO writes SELECT 1 FROM pg_sleep(0.01)"
	full := func(db *sqlx.DB) *sqlx.DB {
		fillPool(t, db, 6)
		return db
	}
	own, application := full(openPostgres(t, url).Own), full(openPostgres(t, url).DB)
	transactional := full(openPostgres(t, url).DB)
	return map[string]func() error{
		"Own": func() error {
			_, err := own.Exec(insert)
			return err
		},
		"DB": func() error { return application.Get(new(int), insert+" RETURNING n") },
		"a transaction": func() error {
			return postgres.InTx(t.Context(), transactional, func(tx *sqlx.Tx) error {
				_, err := tx.Exec(insert)
				return err
			})
		},
	}
}

func TestWritesResumeAfterAFailoverThatLeavesConnectionsBehind(t *testing.T) {
	takeTurn(t)
	primary := rig.NewPostgres(t, "-c", "fsync=off")
	primary.DB.MustExec("CREATE TABLE writes (n int)")
	demoted := primary.NewStandby("-c", "fsync=off")
	link := rig.NewLink(t, demoted.Port)
	url := rig.DatabaseURL(link.Port)

	watcher := openPostgres(t, url)
	has(t, fmt.Sprint(watcher.Check(t.Context())), rig.Addr(link.Port), "cannot take writes", "standby")
	rig.Must(t, watcher.DB.Get(new(int), "SELECT count(*) FROM writes")) // reads go on
	wake := listenForTest(t, watcher)
	writes := waysToWrite(t, url)
	for what, write := range writes {
		equal(t, what+" reports an outage", postgres.IsOutage(write()), true)
	}

	link.Move(primary.Port)
	for what, write := range writes {
		resumes(t, what, write)
	}
	resumes(t, "Ping", func() error { return watcher.Ping(t.Context()) })
	awaitNotification(t, primary, wake)

	// Of several hosts, it takes the one that can write, however dead the others are.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer silent.Close()
	hosts := strings.Join([]string{silent.Addr().String(), rig.Addr(demoted.Port), rig.Addr(primary.Port)}, ",")
	rig.Must(t, openPostgres(t, "postgres://postgres@"+hosts+"/postgres?connect_timeout=60").Check(t.Context()))
}

// resolveTo has every name resolve to these addresses. The test cannot be parallel.
func resolveTo(t *testing.T, addresses ...[4]byte) {
	answer := func(client net.Conn) {
		defer client.Close()
		buffer := make([]byte, 512)
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		const headerSize, typeA = 12, 1
		query := buffer[2:n] // after its length
		nameEnd := headerSize + bytes.IndexByte(query[headerSize:], 0) + 1
		reply := append([]byte{query[0], query[1], 0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[headerSize:nameEnd+4]...)
		if query[nameEnd+1] == typeA {
			reply[7] = byte(len(addresses))
			for _, a := range addresses {
				reply = append(reply, 0xc0, headerSize, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4, a[0], a[1], a[2], a[3])
			}
		}
		_, _ = client.Write(append([]byte{0, byte(len(reply))}, reply...))
	}
	usual := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = usual })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go answer(ours)
		return theirs, nil
	}}
}

func TestOfANamesAddressesTheOneThatTakesWritesIsChosen(t *testing.T) {
	readOnly := rig.NewPostgres(t, "-c", "default_transaction_read_only=on")
	port := fmt.Sprint(readOnly.Port)
	rig.NewPostgres(t, "-h", "127.0.0.2", "-p", port)
	resolveTo(t, [4]byte{127, 0, 0, 1}, [4]byte{127, 0, 0, 2})
	rig.Must(t, openPostgres(t, "host=db.test user=postgres port="+port).Check(t.Context()))
}

func TestWritesResumeWhenThePrimaryIsFencedUnderLoad(t *testing.T) {
	takeTurn(t)
	old, next := rig.NewPostgres(t, "-c", "fsync=off"), rig.NewPostgres(t, "-c", "fsync=off")
	old.DB.MustExec("CREATE TABLE writes (n int)")
	next.DB.MustExec("CREATE TABLE writes (n int)")
	link := rig.NewLink(t, old.Port)
	pool := openPostgres(t, rig.DatabaseURL(link.Port))
	insert, err := pool.DB.Prepare("INSERT INTO writes VALUES (1)")
	rig.Must(t, err)
	wake := listenForTest(t, pool)
	awaitNotification(t, old, wake)
	write := func() error {
		_, err := insert.Exec()
		return err
	}

	link.Move(next.Port)
	old.DB.MustExec("ALTER SYSTEM SET default_transaction_read_only = on")
	old.DB.MustExec("SELECT pg_reload_conf()")
	rig.Until(t, "a write fails", func() bool { return write() != nil })
	resumes(t, "a prepared statement", write)
	awaitNotification(t, next, wake)
}

func TestWritesResumeBehindPgBouncerAfterAReadOnlySpell(t *testing.T) {
	need(t, "pgbouncer")
	takeTurn(t)
	server := rig.NewPostgres(t, "-c", "fsync=off")
	server.DB.MustExec("CREATE TABLE writes (n int); ALTER ROLE postgres SET default_transaction_read_only = on")
	write := waysToWrite(t, rig.DatabaseURL(server.NewPgBouncer("", "default_pool_size = 4")))["Own"]
	var callers sync.WaitGroup
	for range 6 {
		callers.Go(func() { equal(t, "an outage", postgres.IsOutage(write()), true) })
	}
	callers.Wait()
	server.DB.MustExec("ALTER ROLE postgres RESET default_transaction_read_only")
	resumes(t, "Own", write)
}

func TestServiceResumesAfterAReadOnlySpell(t *testing.T) {
	s := newSite(t)
	server := s.usePostgres()
	server.DB.SetMaxOpenConns(1) // it stays writable
	p := s.start()
	server.DB.MustExec("ALTER ROLE postgres SET default_transaction_read_only = on")
	endSessions(server)
	submit := func() string { return p.do("POST /jobs", `{"type":"worker:ping"}`) }
	has(t, submit(), "503")
	has(t, p.do("GET /health", ""), "503", `"database":"down"`, `"redis":"up"`)
	refused := s.launch()
	equal(t, "exit code", refused.Exit(), 1)
	has(t, refused.Log(), "cannot take writes", "default_transaction_read_only", "!INF ready")

	server.DB.MustExec("ALTER ROLE postgres RESET default_transaction_read_only")
	resumed := rig.Within(5*time.Second+slack, func() bool {
		return strings.HasPrefix(submit(), "202") && strings.HasPrefix(p.do("GET /health", ""), "200")
	})
	equal(t, "resumed", resumed, true)

	server.DB.MustExec("CREATE ROLE reader LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
	reader := s.launch(server.Env() + "&user=reader")
	equal(t, "exit code", reader.Exit(), 1)
	has(t, reader.Log(), "cannot take writes", "INSERT or UPDATE on lastcall_jobs")
}

func TestAProgramsMistakeIsNoOutage(t *testing.T) {
	s := newSite(t)
	pool := openPostgres(t, strings.TrimPrefix(s.env[0], "DATABASE_URL=")+"&binary_parameters=yes")
	pool.DB.MustExec("CREATE TABLE writes (n int)")
	backend := func() (pid int) {
		rig.Must(t, pool.DB.Get(&pid, "SELECT pg_backend_pid()"))
		return pid
	}
	inTx := func(options *sql.TxOptions, statements ...string) (last error) {
		tx, err := pool.DB.BeginTx(t.Context(), options)
		rig.Must(t, err)
		defer tx.Rollback() //nolint:errcheck // it has failed
		for _, statement := range statements {
			_, last = tx.Exec(statement)
		}
		return last
	}
	const insert = "INSERT INTO writes VALUES (1)"
	before := backend()
	for code, err := range map[string]error{
		"25P02":       inTx(nil, "SELECT 1/0", "SELECT 1"),
		"25001":       inTx(nil, "VACUUM"),
		"25006":       inTx(&sql.TxOptions{ReadOnly: true}, insert),
		"(25006)":     inTx(nil, "SET TRANSACTION READ ONLY", insert),
		"requires 1 ": pool.DB.Get(new(int), "SELECT $1::int", 1, 2),
	} {
		has(t, fmt.Sprint(err), code)
		equal(t, code+" is an outage", postgres.IsOutage(err), false)
	}
	equal(t, "the connection", backend(), before)
}

func listenForTest(t *testing.T, pool *postgres.Pool) <-chan struct{} {
	wake := make(chan struct{}, 1)
	var listener sync.WaitGroup
	listener.Go(func() { pool.Listen(t.Context(), "test", func(string) { wait.Wake(wake) }) })
	t.Cleanup(listener.Wait)
	return wake
}

// awaitNotification needs more wake-ups than reconnecting could account for.
func awaitNotification(t *testing.T, server rig.Postgres, wake <-chan struct{}) {
	t.Helper()
	woken := 0
	heard := rig.Within(time.Minute, func() bool {
		server.DB.MustExec("NOTIFY test")
		select {
		case <-wake:
			woken++
		case <-time.After(200 * time.Millisecond):
			woken = 0
		}
		return woken == 5
	})
	equal(t, "notifications arrive", heard, true)
}

func TestConnectionStringsReachThePoolsAndTheListener(t *testing.T) {
	need(t, rig.Postgres18)
	takeTurn(t)
	sockets := rig.Dir(t)
	rig.Must(t, os.Chmod(sockets, 0o777))
	server := rig.NewPostgres18(t, "-c", "fsync=off", "-k", sockets)
	server.DB.MustExec(`CREATE ROLE "a@b" LOGIN PASSWORD 'p+?#'; CREATE ROLE plain LOGIN`)
	hba := "hostssl all a@b 127.0.0.1/32 scram-sha-256\nhostnossl all plain 127.0.0.1/32 trust\n" +
		"host all postgres 127.0.0.1/32 trust\nlocal all postgres trust\n"
	rig.WriteFile(t, filepath.Join(server.Dir, "data"), "pg_hba.conf", hba)
	roots := turnOnTLS(t, server)
	addr := rig.Addr(server.Port)
	url := "postgres://postgres@" + addr + "/postgres?"
	passfile := rig.WriteFile(t, rig.Dir(t), "pgpass", "127.0.0.1:*:postgres:a@b:p+?#\n")
	rig.Must(t, os.Chmod(passfile, 0o600))

	for form, want := range map[string]string{
		url + "keepalives=1&keepalives_idle=9&keepalives_interval=3&tcp_user_timeout=9000":                  "TLSv1.3",
		url + "keepalives=0&gssencmode=disable&channel_binding=prefer&sslcompression=0&sslcertmode=disable": "TLSv1.3",
		url + "sslmode=require&sslnegotiation=direct&ssl_max_protocol_version=TLSv1.2":                      "TLSv1.2",
		url + "ssl=true&target_session_attrs=prefer-standby&max_protocol_version=latest&replication=false":  "TLSv1.3",
		url + "host=localhost&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=" + roots:                  "TLSv1.3",

		"postgresql://a%40b:p+?#@" + addr + "/postgres":                 "TLSv1.3",
		"postgresql://" + addr + "/postgres?user=a@b&password=p+%3F#":   "TLSv1.3",
		"postgresql://a%40b@" + addr + "/postgres?passfile=" + passfile: "TLSv1.3",
		"postgresql://plain@" + addr + "/postgres":                      "",

		fmt.Sprintf("postgresql://postgres@%s:%d", strings.ReplaceAll(sockets, "/", "%2F"), server.Port):      "",
		fmt.Sprintf("host=%s/none,127.0.0.1 port = '%d' user=postgres sslmode=require", sockets, server.Port): "TLSv1.3",
	} {
		t.Run("", func(t *testing.T) {
			t.Log(form)
			pool := openPostgres(t, form)
			rig.Must(t, pool.Check(t.Context()))
			var got string
			rig.Must(t, pool.DB.Get(&got, "SELECT coalesce(version, '') FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))
			equal(t, "TLS", got, want)
			awaitNotification(t, server, listenForTest(t, pool))
		})
	}

	wrongName := openPostgres(t, url+"sslmode=verify-full&sslrootcert="+roots)
	has(t, fmt.Sprint(wrongName.Check(t.Context())), "certificate")
	has(t, fmt.Sprint(openPostgres(t, url+"sslmod=require").Check(t.Context())), "refuses the connection", "sslmod")
}

func TestADemandThatTheDriverCannotMeetExitsWithTwo(t *testing.T) {
	s := newSite(t)
	p := s.launch(s.env[0] + "&password=hunter2&channel_binding=require")
	equal(t, "exit code", p.Exit(), 2)
	has(t, p.Log(), "DATABASE_URL: channel_binding", "sslmode=verify-full", "!hunter2")
}
