package console

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// This file has what the templates in parts.html show.

// A button posts to an action.
type button struct {
	Key      string // the script keeps the focus on it by this
	Text     string
	Label    string // tells it from the others on its page
	Action   string
	Done     string // its text once it has worked and its row has gone
	Confirm  string // a question to ask first
	Disabled bool
}

// A tab is one of the links that choose what a list shows.
type tab struct {
	Text, Count, Link string
	Current           bool
	Alarming          bool
}

// paging is the links below a list.
type paging struct {
	First, Next string // each may be empty
	Searched    int    // how many were looked at, if the search was cut short
	GoOn        bool   // the script follows Next by itself
}

// mostSearched is how far a search that has found nothing goes on with no click.
const mostSearched = 1_000_000

func pagingOf(path string, query url.Values, next string) paging {
	var p paging
	if query.Get("after") != "" {
		p.First = link(path, query, "after", "", "searched", "")
	}
	if next != "" {
		p.Next = link(path, query, "after", next, "searched", "")
	}
	return p
}

// cutShort notes that a search has stopped before its page was full. Empty pages in a row add up.
func (p *paging) cutShort(query url.Values, searched, found int) {
	before, _ := strconv.Atoi(query.Get("searched")) // none is 0
	p.Searched = max(before, 0) + searched
	p.GoOn = found == 0 && p.Searched < mostSearched
	if p.GoOn {
		p.Next += "&searched=" + strconv.Itoa(p.Searched)
	}
}

// A jobRow is a job in a list.
type jobRow struct{ jobstore.Summary }

func jobRows(jobs []jobstore.Summary) []jobRow {
	rows := make([]jobRow, len(jobs))
	for i, job := range jobs {
		rows[i] = jobRow{job}
	}
	return rows
}

// At is the time that matters in the job's state, or zero.
func (j jobRow) At() time.Time {
	switch {
	case j.FinishedAt != nil:
		return *j.FinishedAt
	case j.State == jobstore.StateRunning && j.StartedAt != nil:
		return *j.StartedAt
	case isNever(j.RunAt):
		return time.Time{}
	}
	return j.RunAt
}

// isNever is true of the time at which a parent that waits for its children is due.
func isNever(t time.Time) bool { return t.Year() >= 9999 }

// Buttons are those that fit the job's state.
func (j jobRow) Buttons() (fitting []button) {
	for _, b := range jobButtons(j.ID, j.Type, j.State, j.Seen) {
		if !b.Disabled {
			fitting = append(fitting, b)
		}
	}
	return fitting
}

// ShowsError is false once an error is only history.
func (j jobRow) ShowsError() bool { return j.LastError != "" && j.State != jobstore.StateCompleted }

func jobButtons(id, jobType string, state jobstore.JobState, seen string) []button {
	of := func(verb jobstore.Verb, done string) button {
		text := capital(string(verb))
		return button{
			Key: string(verb), Text: text, Label: fmt.Sprintf("%s %s job %s", text, jobType, id), Done: done,
			Action:   link("/actions/"+string(verb)+"-job", nil, "id", id, "seen", seen),
			Disabled: !verb.Fits(state),
		}
	}
	return []button{of(jobstore.VerbRetry, "Retried"), of(jobstore.VerbCancel, "Cancelled")}
}

// A failureGroup is the failed jobs or tasks of one type and kind of error.
type failureGroup struct {
	Key             string
	Type, Error     string
	Count           string
	FirstAt, LastAt time.Time
	MayBeOlder      bool   // than FirstAt, as not all were read
	List, Latest    string // links
	Buttons         []button
}
