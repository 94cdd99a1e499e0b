package config

import (
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"strings"
)

const masked = "xxxxx"

var secretName = regexp.MustCompile(`pass|key|secret|token`)

// String lists the settings as NAME=value lines, with secrets masked.
func (c Config) String() string {
	var lines strings.Builder
	for field, value := range reflect.ValueOf(c).Fields() {
		text := fmt.Sprint(value)
		if list, ok := value.Interface().([]string); ok {
			text = strings.Join(list, ",")
		}
		switch mask := field.Tag.Get("mask"); {
		case text != "" && mask == "all":
			text = masked
		case text != "" && mask == "url":
			text = maskURL(text)
		}
		fmt.Fprintf(&lines, "%s=%s\n", field.Tag.Get("envconfig"), text)
	}
	return lines.String()
}

// MarshalText is String, so that a JSON log masks the secrets too.
func (c Config) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// maskURL hides all of a URL in which it cannot tell where the secrets are.
func maskURL(text string) string {
	u, err := url.Parse(text)
	if err != nil || u.Scheme == "" || u.Opaque != "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return masked
	}
	query := u.Query()
	for name := range query {
		if lower := strings.ToLower(name); secretName.MatchString(lower) {
			query.Set(name, masked)
		}
	}
	if _, has := u.User.Password(); u.User != nil && !has && strings.HasPrefix(u.Scheme, "redis") {
		u.User = url.User(masked) // redis-cli takes a lone name for the password
	}
	u.RawQuery, u.Fragment = query.Encode(), ""
	return u.Redacted()
}
