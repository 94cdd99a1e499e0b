// Package history keeps in Postgres which instances run, and how each stopped.
// A process that is exiting cannot be scraped, so the next one tells of it.
package history

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/lib/pq"
)

// CloseCall is the share of its timeout from which a drain deserves a warning.
const CloseCall = 0.8

// A Shutdown is the report of one stop.
type Shutdown struct {
	Cause  string  `json:"cause"` // a signal, or the first failure
	Failed bool    `json:"failed"`
	Drains []Drain `json:"drains"`
}

// A Drain is how one service stopped.
type Drain struct {
	Service  string  `json:"service"`
	Outcome  string  `json:"outcome"`
	Seconds  float64 `json:"seconds"`
	Timeout  float64 `json:"timeout_seconds"`
	Finished int     `json:"finished"` // requests or tasks
	Cut      int     `json:"cut"`      // requests cut, or tasks handed back
}

// Share is the part of its timeout that the drain took.
func (d Drain) Share() float64 { return d.Seconds / max(d.Timeout, 1e-3) }

// WasClose reports whether the drain came close to its timeout, or reached it.
func (d Drain) WasClose() bool { return d.Share() > CloseCall }

func (d Drain) String() string {
	text := fmt.Sprintf("%s in %.2fs of %gs, %d finished", d.Outcome, d.Seconds, d.Timeout, d.Finished)
	if d.Cut > 0 && d.Service == "worker" {
		return fmt.Sprintf("%s, %d handed back", text, d.Cut)
	} else if d.Cut > 0 {
		return fmt.Sprintf("%s, %d cut", text, d.Cut)
	}
	return text
}

// Draining is a drain that is under way.
type Draining struct {
	Service string    `json:"service"`
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until"` // its timeout
}

// IsClose reports whether the drain has come close to its timeout.
func (d Draining) IsClose() bool {
	return time.Since(d.Since).Seconds() > CloseCall*d.Until.Sub(d.Since).Seconds()
}

// The states of an instance.
const (
	Running = "running"
	Unknown = "unknown" // it is silent, but Postgres may have been out of its reach
	Stopped = "stopped"
	Died    = "died" // it left no report
)

// An Instance is one run of the program.
type Instance struct {
	ID        string         `json:"-" db:"id"`
	Name      string         `json:"name" db:"name"` // host:pid
	Version   string         `json:"version" db:"version"`
	Services  pq.StringArray `json:"services" db:"services"`
	State     string         `json:"state" db:"state"`
	StartedAt time.Time      `json:"started_at" db:"started_at"`
	SeenAt    time.Time      `json:"seen_at" db:"seen_at"`
	Draining  *Draining      `json:"draining,omitempty" db:"draining"` // as of SeenAt
	Shutdown  *Shutdown      `json:"shutdown,omitempty" db:"shutdown"`
}

// Scan implements [database/sql.Scanner].
func (s *Shutdown) Scan(column any) error {
	text, _ := column.([]byte)
	return json.Unmarshal(text, s)
}

// Scan implements [database/sql.Scanner].
func (d *Draining) Scan(column any) error {
	text, _ := column.([]byte)
	return json.Unmarshal(text, d)
}
