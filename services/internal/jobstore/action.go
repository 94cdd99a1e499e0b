package jobstore

import (
	"fmt"
	"strings"
	"time"

	"github.com/lib/pq"
)

// A Phase is how far an action has come.
type Phase string

// The phases.
const (
	Proposed Phase = "proposed" // it waits to be confirmed
	Underway Phase = "underway"
	Finished Phase = "finished"
	Stopped  Phase = "stopped"
	Expired  Phase = "expired" // it was not confirmed within 15 minutes
)

// An Action is a retry or a cancellation of the jobs or tasks that matched a filter when it was proposed.
type Action struct {
	ID         string         `db:"id" json:"id"`
	Verb       Verb           `db:"verb" json:"action"`
	Tasks      bool           `db:"tasks" json:"tasks,omitempty"`     // it is of tasks, which a cancellation deletes
	Subject    string         `db:"subject" json:"subject"`           // as in `failed jobs of type "mail"`
	Filter     string         `db:"filter" json:"filter"`             // as a URL's query
	Example    string         `db:"example" json:"example,omitempty"` // the error of one of them, if the filter has a kind
	Phase      Phase          `db:"phase" json:"phase"`
	Total      int            `db:"total" json:"total"`
	More       bool           `db:"more" json:"more,omitempty"` // more may match than one action takes
	Done       int            `db:"done" json:"done"`
	Skipped    Skipped        `db:"skipped" json:"skipped"`
	SkippedIDs pq.StringArray `db:"skipped_ids" json:"skipped_ids,omitempty"` // the first 20
	CreatedAt  time.Time      `db:"created_at" json:"created_at"`

	Driver string `db:"driver" json:"-"` // who may take its next step
	Pass   int    `db:"pass" json:"-"`   // each after the first is for the jobs that were locked
}

// Skipped counts what an action has left alone, by the reason.
type Skipped struct {
	Changed  int `db:"changed" json:"changed"`     // since it was selected
	Locked   int `db:"locked" json:"locked"`       // by a transaction, such as that of its hook
	KeyTaken int `db:"key_taken" json:"key_taken"` // another job waits with its unique key
}

// Handled is how many of the total have been done or skipped.
func (a Action) Handled() int {
	return a.Done + a.Skipped.Changed + a.Skipped.Locked + a.Skipped.KeyTaken
}

func (a Action) words() (imperative, past string) {
	switch {
	case a.Verb == VerbRetry:
		return "Retry", "Retried"
	case a.Tasks:
		return "Delete", "Deleted"
	}
	return "Cancel", "Cancelled"
}

// Question asks for the confirmation.
func (a Action) Question() string {
	imperative, _ := a.words()
	subject := a.Subject
	if a.Total == 1 { // the noun is its second word
		words := strings.SplitN(subject, " ", 3)
		words[1] = strings.TrimSuffix(words[1], "s")
		subject = strings.Join(words, " ")
	}
	question := fmt.Sprintf("%s %s %s?", imperative, Thousands(a.Total), subject)
	if a.Example != "" {
		question += fmt.Sprintf(" One has the error %q.", a.Example)
	}
	if a.Verb == VerbCancel && !a.Tasks {
		question += " A job's unfinished and failed children are cancelled with it."
	}
	if a.More {
		question += " More may match, and are left for another action."
	}
	return question
}

// Report says what has been done so far, and what was skipped.
func (a Action) Report() string {
	_, past := a.words()
	report := fmt.Sprintf("%s %s of %s.", past, Thousands(a.Done), Thousands(a.Total))
	skipped := func(n int, reason string) {
		if n > 0 {
			report += fmt.Sprintf(" Skipped %s %s.", Thousands(n), reason)
		}
	}
	skipped(a.Skipped.Changed, "that had changed since")
	skipped(a.Skipped.Locked, "that another transaction kept locked")
	skipped(a.Skipped.KeyTaken, "whose unique key another job has")
	if left := a.Total - a.Handled(); a.Phase == Stopped && left > 0 {
		report += fmt.Sprintf(" Stopped with %s untouched.", Thousands(left))
	}
	return report
}
