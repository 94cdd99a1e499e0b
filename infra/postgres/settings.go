package postgres

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/internal/sockets"
)

const (
	defaultPort           = "5432"
	defaultConnectSeconds = 5
	defaultSocketDir      = "/var/run/postgresql"
)

// settings say how to connect. They are complete: lib/pq reads neither the
// connection string nor the environment.
type settings struct {
	hosts        []pq.Config // one for each
	shuffle      bool
	writableOnly bool // no connection is better than a read-only one
	dialer       *net.Dialer
}

// unsupported lists what libpq can do and lib/pq cannot. Most are demands on
// security, so to ignore them would be worse than to refuse them.
var unsupported = []struct {
	name     string
	harmless []string // values that ask for nothing
	instead  string
}{
	{"channel_binding", []string{"disable", "prefer"}, "write channel_binding=prefer and sslmode=verify-full"},
	{"gssencmode", []string{"disable", "prefer"}, "write gssencmode=disable and sslmode=verify-full"},
	{"gssdelegation", []string{"0"}, "write gssdelegation=0"},
	{"require_auth", nil, "remove it, and prove who the server is with sslmode=verify-full"},
	{"sslcertmode", []string{"allow", "disable"}, "write sslcertmode=allow, and demand the certificate in pg_hba.conf"},
	{"sslcrl", nil, "remove it, and name in sslrootcert only what you still trust"},
	{"sslcrldir", nil, "remove it, and name in sslrootcert only what you still trust"},
	{"sslpassword", nil, "remove it, and give sslkey a key that `openssl pkey` has decrypted"},
	{"sslkeylogfile", nil, "remove it"},
	{"ssl", nil, "write sslmode=require or sslmode=disable"},
	{"requiressl", []string{"0"}, "write sslmode=require"},
	{"replication", []string{"0", "false", "off", "no"}, "remove it: lastcall needs ordinary connections"},
	{"scram_client_key", nil, "write password"},
	{"scram_server_key", nil, "write password"},
	{"oauth_issuer", nil, "write password, or sslcert and sslkey"},
	{"oauth_client_id", nil, "write password, or sslcert and sslkey"},
	{"oauth_client_secret", nil, "write password, or sslcert and sslkey"},
	{"oauth_scope", nil, "write password, or sslcert and sslkey"},
}

var (
	utf8Encoding = regexp.MustCompile(`^(?i)(|auto|unicode|utf[-_]?8)$`)
	isoDateStyle = regexp.MustCompile(`^(?i)(|iso|iso, *mdy)$`)
)

func readSettings(connectionString string) (settings, error) {
	given, err := gatherParameters(connectionString)
	if err != nil {
		return settings{}, err
	}
	r := &reader{parameters: given}
	for _, u := range unsupported {
		if value := r.text(u.name); value != "" && !slices.Contains(u.harmless, strings.ToLower(value)) {
			r.refuse(u.name, "asks for what the driver cannot do; "+u.instead)
		}
	}
	common := r.session()
	r.addTLS(&common)
	s := settings{
		hosts:        r.hosts(common),
		shuffle:      r.choice("load_balance_hosts", "disable", "random") == "random",
		writableOnly: r.writableOnly(),
		dialer:       r.dialer(),
	}
	return s, errors.Join(r.mistakes...)
}

// session reads who logs in, and what the server is told then.
func (r *reader) session() pq.Config {
	name := r.user()
	cfg := pq.Config{
		User:            name,
		Password:        r.text("password"),
		Passfile:        r.text("passfile"),
		Database:        cmp.Or(r.text("dbname"), name),
		Options:         r.text("options"),
		ApplicationName: cmp.Or(r.text("application_name"), r.text("fallback_application_name")),
		KrbSrvname:      r.text("krbsrvname"),
		KrbSpn:          r.text("krbspn"),
		ConnectTimeout:  time.Duration(r.number("connect_timeout", defaultConnectSeconds)) * time.Second,
		ClientEncoding:  "UTF8",
		Datestyle:       "ISO, MDY",
		Runtime:         map[string]string{},

		BinaryParameters:            r.flag("binary_parameters", false),
		DisablePreparedBinaryResult: r.flag("disable_prepared_binary_result", false),
	}
	if !utf8Encoding.MatchString(r.text("client_encoding")) {
		r.refuse("client_encoding", "must be UTF8, as Go's strings are")
	}
	if !isoDateStyle.MatchString(r.text("datestyle")) {
		r.refuse("datestyle", "must be 'ISO, MDY', the only one that the driver reads")
	}
	for name, p := range r.parameters {
		if !isClientParameter(name) && name != "datestyle" {
			cfg.Runtime[name] = p.value
		}
	}

	lowest := cmp.Or(r.choice("min_protocol_version", "3.0", "3.2", "latest"), "3.0")
	highest := cmp.Or(r.choice("max_protocol_version", "3.0", "3.2", "latest"), lowest)
	if lowest != "3.0" && highest == "3.0" {
		r.refuse("min_protocol_version", "must not be above max_protocol_version")
	}
	cfg.MinProtocolVersion = pq.ProtocolVersion(lowest)
	cfg.MaxProtocolVersion = pq.ProtocolVersion(highest)
	return cfg
}

func (r *reader) user() string {
	if name := cmp.Or(r.text("user"), os.Getenv("USER")); name != "" {
		return name
	}
	account, err := user.Current()
	if err != nil {
		r.refuse("user", "must be given, as this process's user has no name")
		return ""
	}
	return account.Username
}

// hosts returns a copy of common for each server.
func (r *reader) hosts(common pq.Config) []pq.Config {
	names, addresses, ports := r.list("host"), r.list("hostaddr"), r.list("port")
	switch {
	case r.text("host") == "" && r.text("hostaddr") == "":
		names = defaultHosts()
		addresses = make([]string, len(names))
	case r.text("host") == "":
		names = make([]string, len(addresses))
	case r.text("hostaddr") == "":
		addresses = make([]string, len(names))
	case len(addresses) != len(names):
		r.refuse("hostaddr", "must have one address for each host")
		return nil
	}
	if len(ports) == 1 {
		ports = slices.Repeat(ports, len(names))
	}
	if len(ports) != len(names) {
		r.refuse("port", "must be one number, or one for each host")
		return nil
	}

	hosts := make([]pq.Config, len(names))
	for i := range hosts {
		hosts[i] = r.host(common, names[i], addresses[i], ports[i])
	}
	return hosts
}

// defaultHosts are where lib/pq looks for a server, and then where psql does.
func defaultHosts() []string {
	if exists(defaultSocketDir) {
		return []string{"localhost", defaultSocketDir}
	}
	return []string{"localhost"}
}

func (r *reader) host(cfg pq.Config, name, address, port string) pq.Config {
	cfg.Host = cmp.Or(name, address, "localhost")
	number, err := strconv.ParseUint(cmp.Or(strings.TrimSpace(port), defaultPort), 10, 16)
	if err != nil || number == 0 {
		r.refuse("port", "must be a number from 1 to 65535")
	}
	cfg.Port = uint16(number)
	if address != "" {
		cfg.Hostaddr, err = netip.ParseAddr(address)
		if err != nil {
			r.refuse("hostaddr", "must be an IP address; write a name as host")
		}
	}
	if isUnixSocket(cfg) {
		cfg.SSLMode = pq.SSLModeDisable // Postgres has no TLS there
		if r.text("requirepeer") != "" {
			r.refuse("requirepeer", "asks for what the driver cannot do; "+
				"remove it, and keep the socket in a folder that only the server can write to")
		}
	}
	return cfg
}

func isUnixSocket(host pq.Config) bool {
	return !host.Hostaddr.IsValid() && (strings.HasPrefix(host.Host, "/") || strings.HasPrefix(host.Host, "@"))
}

func (r *reader) writableOnly() bool {
	const name = "target_session_attrs"
	target := r.choice(name, "any", "read-write", "primary", "prefer-standby", "read-only", "standby")
	if target == "read-only" || target == "standby" {
		r.refuse(name, "asks for a server that cannot take lastcall's writes; write target_session_attrs=read-write")
	}
	return target == "read-write" || target == "primary"
}

func (r *reader) dialer() *net.Dialer {
	dialer := sockets.NewDialer()
	keepAlive := &dialer.KeepAliveConfig
	if seconds := r.number("keepalives_idle", 0); seconds > 0 {
		keepAlive.Idle = time.Duration(seconds) * time.Second
	}
	if seconds := r.number("keepalives_interval", 0); seconds > 0 {
		keepAlive.Interval = time.Duration(seconds) * time.Second
	}
	if count := r.number("keepalives_count", 0); count > 0 {
		keepAlive.Count = count
	}
	if r.number("keepalives", 1) == 0 {
		keepAlive.Enable = false
		dialer.KeepAlive = -1
	}
	if milliseconds := r.number("tcp_user_timeout", 0); milliseconds > 0 {
		sockets.SetUserTimeout(dialer, milliseconds)
	}
	return dialer
}

// address names a host in an error.
func address(host pq.Config) string {
	if isUnixSocket(host) {
		return host.Host
	}
	return net.JoinHostPort(host.Host, strconv.Itoa(int(host.Port)))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
