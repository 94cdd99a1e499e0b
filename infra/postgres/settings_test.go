package postgres

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// isolate gives the test an empty home and none of libpq's variables.
func isolate(t *testing.T) (home string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "PG") {
			t.Setenv(name, "")
		}
	}
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USER", "me")
	return home
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// check compares the hosts, as user:password@address/dbname sslmode, and then
// what the server is told.
func check(t *testing.T, connectionString, want string) {
	t.Helper()
	s, err := readSettings(connectionString)
	if err != nil {
		t.Errorf("%s: %v", connectionString, err)
		return
	}
	var hosts []string
	for _, h := range s.hosts {
		hosts = append(hosts, fmt.Sprintf("%s:%s@%s/%s %s", h.User, h.Password, address(h), h.Database, h.SSLMode))
	}
	got := strings.Join(hosts, ", ")
	if first := s.hosts[0]; first.Options != "" || first.ApplicationName != "" || len(first.Runtime) > 0 {
		got += fmt.Sprintf(" [%s] [%s] %v", first.Options, first.ApplicationName, first.Runtime)
	}
	if got != want {
		t.Errorf("%s\n got %s\nwant %s", connectionString, got, want)
	}
}

func TestFormsOfConnectionString(t *testing.T) {
	isolate(t)
	for _, c := range [][2]string{
		{"postgresql://db", "me:@db:5432/me prefer"},
		{" postgres://u:secret@db:5433/app?\n", "u:secret@db:5433/app prefer"},
		{"postgresql:///app?host=db&port=5433", "me:@db:5433/app prefer"},
		{"postgresql://[2001:db8::1234]/app", "me:@[2001:db8::1234]:5432/app prefer"},
		{"postgresql://a:1,[::1]:2,c/app", "me:@a:1/app prefer, me:@[::1]:2/app prefer, me:@c:5432/app prefer"},
		{"postgresql://a,b/app?port=7", "me:@a:7/app prefer, me:@b:7/app prefer"},
		{"postgresql://%2Fvar%2Flib%2Fpostgresql/app", "me:@/var/lib/postgresql/app disable"},
		{"postgresql://u:a?b=c#d@db/a%40b", "u:a?b=c#d@db:5432/a@b prefer"},
		{"postgresql://u:a@b@db", "u:a@b@db:5432/u prefer"},
		{"postgresql://db?user=a@b&password=a+b%20c", "a@b:a+b c@db:5432/a@b prefer"},
		{"postgresql://db?ssl=true", "me:@db:5432/me require"},
		{"postgresql://db?sslmode=verify-full&ssl=true", "me:@db:5432/me verify-full"},
		{"postgresql://db?sslrootcert=system", "me:@db:5432/me verify-full"},
		{"postgresql://db?options=-c+a%3Db&search_path=x,+y", "me:@db:5432/me prefer [-c a=b] [] map[search_path:x, y]"},
		{"postgresql://db?options=-c%20timezone%3DUTC+3", "me:@db:5432/me prefer [-c timezone=UTC+3] [] map[]"},
		{`host = db password='it\'s \\ so' dbname=a\ b port=''`, `me:it's \ so@db:5432/a b prefer`},
		{"host=db database=app requiressl=1 password=", "me:@db:5432/app require"},
		{"host=/run,db sslmode=require", "me:@/run/me disable, me:@db:5432/me require"},
		{"host=a,,b port=1,2,", "me:@a:1/me prefer, me:@localhost:2/me prefer, me:@b:5432/me prefer"},
		{"hostaddr=192.0.2.1,192.0.2.2", "me:@192.0.2.1:5432/me prefer, me:@192.0.2.2:5432/me prefer"},
		{"host=db fallback_application_name=x DateStyle=iso client_encoding=auto", "me:@db:5432/me prefer [] [x] map[]"},
		{"host=db requirepeer=postgres gsslib=gssapi gssdelegation=0 requiressl=0 sslsni=0", "me:@db:5432/me prefer"},
		{"host=db ssl_min_protocol_version=tlsv1 load_balance_hosts=random", "me:@db:5432/me prefer"},
	} {
		check(t, c[0], c[1])
	}
}

func TestTheStringComesBeforeItsServiceAndThatBeforeTheEnvironment(t *testing.T) {
	home := isolate(t)
	write(t, filepath.Join(home, ".pg_service.conf"),
		"[other]\nport=1\n[shop]\n# a comment\nhost=service\nuser=service\nkeepalives=1\n[last]\nport=2\n")
	write(t, filepath.Join(home, "etc", "pg_service.conf"), "[shop]\nport=3\n[system]\nhost=system\n")
	for name, value := range map[string]string{
		"PGHOST": "env", "PGUSER": "env", "PGPASSWORD": "env", "PGSYSCONFDIR": filepath.Join(home, "etc"),
		"PGGSSENCMODE": "disable", "PGCHANNELBINDING": "prefer", "PGREQUIRESSL": "1", "PGTZ": "UTC",
	} {
		t.Setenv(name, value)
	}
	check(t, "service=shop user=string", "string:env@service:5432/string require [] [] map[timezone:UTC]")
	check(t, "postgres://?service=system&sslmode=disable", "env:env@system:5432/env disable [] [] map[timezone:UTC]")
}

func TestSocketOptions(t *testing.T) {
	isolate(t)
	s, err := readSettings("host=db keepalives_idle=60 keepalives_interval=7 keepalives_count=9")
	want := net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 7 * time.Second, Count: 9}
	if err != nil || s.dialer.KeepAliveConfig != want {
		t.Error(s.dialer, err)
	}
	s, err = readSettings("host=db keepalives=0")
	if err != nil || s.dialer.KeepAliveConfig.Enable || s.dialer.KeepAlive >= 0 {
		t.Error(s.dialer, err)
	}
}

func TestWhatCannotWorkIsRefusedByName(t *testing.T) {
	home := isolate(t)
	refused := func(connectionString, want string) {
		t.Helper()
		_, err := readSettings(connectionString)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%s: %v, want %s", connectionString, err, want)
		}
	}
	for _, pair := range strings.Fields(`channel_binding=require gssencmode=require gssdelegation=1
		require_auth=scram-sha-256 sslcertmode=require sslcrl=/a sslcrldir=/a sslpassword=hunter2 sslkeylogfile=/a
		replication=database scram_client_key=hunter2 scram_server_key=hunter2 oauth_issuer=a oauth_client_id=a
		oauth_client_secret=hunter2 oauth_scope=a ssl=1 target_session_attrs=standby target_session_attrs=read-only
		sslmode=hunter2 sslmode=verify-ca client_encoding=LATIN1 datestyle=German port=hunter2 port=0 port=1,2
		hostaddr=hunter2 hostaddr=::1,::1 keepalives=yes connect_timeout=5s sslsni=maybe service=hunter2
		ssl_min_protocol_version=SSLv3 ssl_max_protocol_version=TLSv1.1 load_balance_hosts=yes`) {
		name, _, _ := strings.Cut(pair, "=")
		refused("postgres://u:hunter2@db/app?"+pair, "DATABASE_URL: "+name+" ")
	}
	refused("host=/run requirepeer=postgres", "requirepeer")
	refused("host=db sslmode=require sslrootcert=/no/such/file", "sslrootcert names no file")
	refused("host=db sslmode=require sslrootcert=system", "must be verify-full")
	refused("host=db sslnegotiation=direct", "sslmode must be require")
	refused("host=db min_protocol_version=3.2 max_protocol_version=3.0", "min_protocol_version")
	for _, malformed := range []string{
		"hunter2", "postgre://u:hunter2@db", "postgres://u:hunter2/x@db/app", "postgres://u:1/hunter2@db/app",
		"postgres://u:hunter2%@db", "postgres://u:hunter2%00@db", "postgres://db?hunter2", "postgres://[::1/app",
		"password=a hunter2", "password='hunter2", `password=hunter2\`,
	} {
		refused(malformed, "DATABASE_URL: must be like")
	}

	write(t, filepath.Join(home, ".postgresql", "root.crt"), "")
	write(t, filepath.Join(home, ".postgresql", "root.crl"), "")
	refused("host=db sslmode=verify-full", "root.crl")
	t.Setenv("PGCHANNELBINDING", "require")
	refused("host=db", "PGCHANNELBINDING: channel_binding")
}
