package jobhttp

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

// terms are the fields of a submission that say when it may start.
type terms struct {
	Limit *struct {
		Key string `json:"key"`
		Max int    `json:"max"`
	} `json:"limit"`
	Rate *struct {
		Key string       `json:"key"`
		Max int          `json:"max"`
		Per api.Duration `json:"per"`
	} `json:"rate"`
	InOrder *string `json:"in_order"`
	Tenant  *string `json:"tenant"`
	Unique  *string `json:"unique"`
}

func (t terms) options() (opts []jobs.Option) {
	if t.Limit != nil {
		opts = append(opts, jobs.Limit(t.Limit.Key, t.Limit.Max))
	}
	if t.Rate != nil {
		opts = append(opts, jobs.Rate(t.Rate.Key, t.Rate.Max, time.Duration(t.Rate.Per)))
	}
	if t.InOrder != nil {
		opts = append(opts, jobs.InOrder(*t.InOrder))
	}
	if t.Tenant != nil {
		opts = append(opts, jobs.Tenant(*t.Tenant))
	}
	if t.Unique != nil {
		opts = append(opts, jobs.Unique(*t.Unique))
	}
	return opts
}

// hasLostText reports whether JSON has replaced part of a key, such as a lone
// surrogate, so that two different keys could become one.
func (t terms) hasLostText() bool {
	keys := []*string{t.InOrder, t.Tenant, t.Unique}
	if t.Limit != nil {
		keys = append(keys, &t.Limit.Key)
	}
	if t.Rate != nil {
		keys = append(keys, &t.Rate.Key)
	}
	for _, key := range keys {
		if key != nil && strings.ContainsRune(*key, utf8.RuneError) {
			return true
		}
	}
	return false
}
