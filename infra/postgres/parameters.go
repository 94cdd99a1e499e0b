package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// clientParameters are the parameters that are not for the server, each with
// the variable that stands in for it. They are libpq 18's, then lib/pq's own.
var clientParameters = map[string]string{
	"host": "PGHOST", "hostaddr": "PGHOSTADDR", "port": "PGPORT", "dbname": "PGDATABASE", "service": "PGSERVICE",
	"target_session_attrs": "PGTARGETSESSIONATTRS", "load_balance_hosts": "PGLOADBALANCEHOSTS",

	"user": "PGUSER", "password": "PGPASSWORD", "passfile": "PGPASSFILE", "requirepeer": "PGREQUIREPEER",
	"require_auth": "PGREQUIREAUTH", "channel_binding": "PGCHANNELBINDING",
	"scram_client_key": "", "scram_server_key": "",
	"oauth_issuer": "", "oauth_client_id": "", "oauth_client_secret": "", "oauth_scope": "",
	"gssencmode": "PGGSSENCMODE", "gsslib": "PGGSSLIB", "gssdelegation": "PGGSSDELEGATION",
	"krbsrvname": "PGKRBSRVNAME",

	"sslmode": "PGSSLMODE", "requiressl": "PGREQUIRESSL", "ssl": "", "sslnegotiation": "PGSSLNEGOTIATION",
	"sslcert": "PGSSLCERT", "sslkey": "PGSSLKEY", "sslpassword": "", "sslcertmode": "PGSSLCERTMODE",
	"sslrootcert": "PGSSLROOTCERT", "sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR",
	"sslsni": "PGSSLSNI", "sslcompression": "PGSSLCOMPRESSION", "sslkeylogfile": "",
	"ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",

	"connect_timeout": "PGCONNECT_TIMEOUT", "tcp_user_timeout": "",
	"keepalives": "", "keepalives_idle": "", "keepalives_interval": "", "keepalives_count": "",

	"options": "PGOPTIONS", "application_name": "PGAPPNAME", "fallback_application_name": "",
	"client_encoding": "PGCLIENTENCODING", "replication": "",
	"min_protocol_version": "PGMINPROTOCOLVERSION", "max_protocol_version": "PGMAXPROTOCOLVERSION",

	"binary_parameters": "", "disable_prepared_binary_result": "", "sslinline": "", "krbspn": "",
}

// serverVariables are the server's settings that libpq takes from the environment.
var serverVariables = map[string]string{"datestyle": "PGDATESTYLE", "timezone": "PGTZ", "geqo": "PGGEQO"}

func isClientParameter(name string) bool {
	_, ok := clientParameters[name]
	return ok
}

type parameter struct {
	value  string
	source string // where the user wrote it
}

// parameters describe a connection, by libpq's names.
type parameters map[string]parameter

// gatherParameters reads a connection string. What that leaves out comes from
// its service's definition, and then from the environment.
func gatherParameters(connectionString string) (parameters, error) {
	given, err := readConnectionString(connectionString)
	if err != nil {
		return nil, err
	}
	all := readEnvironment()
	if service := cmp.Or(given["service"], all["service"]); service.value != "" {
		defined, err := readService(service)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, defined)
	}
	maps.Copy(all, given)
	return all, nil
}

// set stores a parameter under its usual name. An empty one counts as not given.
func (p parameters) set(name, value, source string) {
	switch lower := strings.ToLower(name); {
	case name == "ssl" && value == "true", name == "requiressl" && value == "1":
		if !strings.HasPrefix(p["sslmode"].value, "verify-") {
			p["sslmode"] = parameter{"require", source}
		}
		return
	case name == "database":
		name = "dbname"
	case name == "tz":
		name = "timezone"
	case serverVariables[lower] != "":
		name = lower
	}
	if value != "" || !isClientParameter(name) {
		p[name] = parameter{value, source}
	}
}

func readEnvironment() parameters {
	found := parameters{}
	for _, variables := range []map[string]string{clientParameters, serverVariables} {
		for _, name := range slices.Sorted(maps.Keys(variables)) { // so PGSSLMODE overrides PGREQUIRESSL
			if value := os.Getenv(variables[name]); value != "" {
				found.set(name, value, variables[name])
			}
		}
	}
	return found
}

// readService looks in the user's service file, and then in the system's.
func readService(service parameter) (parameters, error) {
	files := []string{cmp.Or(os.Getenv("PGSERVICEFILE"), inHome(".pg_service.conf"))}
	if dir := os.Getenv("PGSYSCONFDIR"); dir != "" {
		files = append(files, filepath.Join(dir, "pg_service.conf"))
	}
	for _, file := range files {
		text, err := os.ReadFile(file) //nolint:gosec // the user names it
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: service: %w", service.source, err)
		}
		if found, err := readSection(file, string(text), service.value); found != nil || err != nil {
			return found, err
		}
	}
	return nil, fmt.Errorf("%s: service is not defined in %s; set PGSERVICEFILE to the file that defines it",
		service.source, strings.Join(files, " or "))
}

// readSection returns nil if the file has no such section.
func readSection(file, text, section string) (parameters, error) {
	var found parameters
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		switch {
		case found == nil:
			if line == "["+section+"]" {
				found = parameters{}
			}
		case strings.HasPrefix(line, "["):
			return found, nil
		case line != "" && !strings.HasPrefix(line, "#"):
			name, value, ok := strings.Cut(line, "=")
			name = strings.TrimSpace(name)
			if !ok || name == "service" || strings.HasPrefix(name, "ldap") {
				return nil, fmt.Errorf("%s:%d: write key=value, with no LDAP lookup and no other service", file, i+1)
			}
			found.set(name, strings.TrimSpace(value), file)
		}
	}
	return found, nil
}

// inHome returns "" if there is no home.
func inHome(path string) string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, path)
}

// A reader gives parameters their types, and collects what is wrong with them.
// Its errors name a parameter and never quote its value.
type reader struct {
	parameters
	mistakes []error
}

func (r *reader) refuse(name, advice string) {
	source := cmp.Or(r.parameters[name].source, "DATABASE_URL")
	r.mistakes = append(r.mistakes, fmt.Errorf("%s: %s %s", source, name, advice))
}

func (r *reader) text(name string) string { return r.parameters[name].value }

func (r *reader) list(name string) []string { return strings.Split(r.text(name), ",") }

// choice returns one of the values, or "" if the parameter is not given.
func (r *reader) choice(name string, values ...string) string {
	for _, value := range values {
		if strings.EqualFold(value, r.text(name)) {
			return value
		}
	}
	if r.text(name) != "" {
		r.refuse(name, "must be one of "+strings.Join(values, ", "))
	}
	return ""
}

func (r *reader) number(name string, fallback int) int {
	if r.text(name) == "" {
		return fallback
	}
	n, err := strconv.ParseInt(strings.TrimSpace(r.text(name)), 10, 32)
	if err != nil {
		r.refuse(name, "must be a whole number")
	}
	return int(n)
}

func (r *reader) flag(name string, fallback bool) bool {
	switch strings.ToLower(r.text(name)) {
	case "":
	case "1", "t", "true", "on", "yes":
		return true
	case "0", "f", "false", "off", "no":
		return false
	default:
		r.refuse(name, "must be 1 or 0")
	}
	return fallback
}
