package postgres

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// This file reads the two forms of a connection string as libpq does. lib/pq's
// reader lacks several, and quotes the password in its errors. No error here
// quotes anything: any part of a malformed string may be a piece of a password.

var (
	errMalformedURL = errors.New("DATABASE_URL: must be like " +
		"postgres://user:password@host:5432/name?sslmode=require, with special characters percent-encoded")
	errMalformedPairs = errors.New("DATABASE_URL: must be like host=db user=me password='a secret' dbname=name, " +
		`with a \ before each ' or \ in a value`)
)

const (
	quotedValue = `'((?:[^'\\]|\\.)*)'`
	bareValue   = `((?:[^'\s\\]|\\.)(?:[^\s\\]|\\.)*)`
)

var (
	urlScheme  = regexp.MustCompile(`^(?i)postgres(?:ql)?://`)
	queryStart = regexp.MustCompile(`\?([\w.]+)=`)
	hostPort   = regexp.MustCompile(`^(?:\[([^\]]+)\]|([^:\[\]]*))(?::(\d*))?$`)

	pairStart = regexp.MustCompile(`^[\w.]+\s*=`)
	pair      = regexp.MustCompile(`(?s)^([\w.]+)\s*=\s*(?:` + quotedValue + `|` + bareValue + `|$)\s*`)
	escaped   = regexp.MustCompile(`(?s)\\(.)`)
)

func readConnectionString(text string) (parameters, error) {
	text = strings.TrimSpace(text)
	if scheme := urlScheme.FindString(text); scheme != "" {
		return readURL(text[len(scheme):])
	}
	if pairStart.MatchString(text) {
		return readPairs(text)
	}
	return nil, errMalformedURL
}

// readPairs reads key=value key='a value'.
func readPairs(text string) (parameters, error) {
	found := parameters{}
	for text != "" {
		match := pair.FindStringSubmatch(text)
		if match == nil {
			return nil, errMalformedPairs
		}
		quoted, bare := match[2], match[3]
		found.set(match[1], escaped.ReplaceAllString(quoted+bare, "$1"), "DATABASE_URL")
		text = text[len(match[0]):]
	}
	return found, nil
}

// readURL reads [user[:password]@][host[:port][,...]][/dbname][?key=value&...].
func readURL(text string) (parameters, error) {
	credentials, text := cutCredentials(text)
	text, query, _ := strings.Cut(text, "?")
	servers, dbname, _ := strings.Cut(text, "/")
	if strings.Contains(dbname, "@") { // the rest of a password that has a slash
		return nil, errMalformedURL
	}
	user, password, _ := strings.Cut(credentials, ":")
	hosts, ports, err := splitServers(servers)
	if err != nil {
		return nil, err
	}

	parts := [][2]string{{"user", user}, {"password", password}, {"host", hosts}, {"port", ports}, {"dbname", dbname}}
	for field := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, ok := strings.Cut(field, "=")
		if !ok {
			return nil, errMalformedURL
		}
		if plusIsSpace(name, value) {
			value = strings.ReplaceAll(value, "+", " ")
		}
		parts = append(parts, [2]string{name, value})
	}

	found := parameters{}
	for _, part := range parts {
		name, nameErr := url.PathUnescape(part[0])
		value, valueErr := url.PathUnescape(part[1])
		if nameErr != nil || valueErr != nil || strings.Contains(name+value, "\x00") {
			return nil, errMalformedURL
		}
		if value != "" {
			found.set(name, value, "DATABASE_URL")
		}
	}
	return found, nil
}

// cutCredentials allows for a bare @ or ? in a password, and an @ in the query.
func cutCredentials(text string) (credentials, rest string) {
	authority, _, _ := strings.Cut(text, "/")
	for _, match := range queryStart.FindAllStringSubmatchIndex(authority, -1) {
		before, name := authority[:match[0]], authority[match[2]:match[3]]
		if isClientParameter(name) || strings.Contains(before, "@") {
			authority = before
			break
		}
	}
	at := strings.LastIndex(authority, "@")
	if at < 0 {
		return "", text
	}
	return text[:at], text[at+1:]
}

// splitServers turns a:1,[::1]:2 into a,::1 and 1,2.
func splitServers(servers string) (hosts, ports string, err error) {
	var hostList, portList []string
	for server := range strings.SplitSeq(servers, ",") {
		match := hostPort.FindStringSubmatch(server)
		if match == nil {
			return "", "", errMalformedURL
		}
		bracketed, plain := match[1], match[2]
		hostList = append(hostList, bracketed+plain)
		portList = append(portList, match[3])
	}
	if strings.Join(portList, "") == "" {
		portList = nil
	}
	return strings.Join(hostList, ","), strings.Join(portList, ","), nil
}

// plusIsSpace settles a difference: to libpq a + is a +, yet Go's url.Values
// writes one for each space. It is a space in the values that tend to have
// spaces, unless they spell one as %20.
func plusIsSpace(name, value string) bool {
	hasSpaces := name == "options" || !isClientParameter(name) || strings.HasPrefix(value, "-----BEGIN")
	return hasSpaces && !strings.Contains(value, "%20")
}
