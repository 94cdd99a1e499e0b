package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// An action does what a button says. The query names its subject, and what the operator saw of that.
type action func(ctx context.Context, query url.Values) outcome

// An outcome says what came of an action. It is a page, from which the script takes the message.
type outcome struct {
	status   int    // zero if it worked
	redirect string // a page that tells the rest, in place of a message

	Text           string
	Link, LinkText string
}

// Level is how the message looks.
func (o outcome) Level() string {
	switch o.status {
	case 0:
		return "good"
	case http.StatusServiceUnavailable:
		return "bad"
	}
	return "warn"
}

func done(format string, args ...any) outcome { return outcome{Text: fmt.Sprintf(format, args...)} }

func refused(status int, why string) outcome {
	return outcome{status: status, Text: "Nothing was done: " + why + "."}
}

// failed tells a refusal from an outage, after which nobody knows.
func failed(err error, at server) outcome {
	_, isStaleTask := errors.AsType[*queue.StaleError](err)
	switch {
	case isMissing(err):
		return refused(http.StatusNotFound, err.Error())
	case isInvalid(err):
		return refused(http.StatusBadRequest, err.Error())
	case isStaleTask || errors.Is(err, jobstore.ErrConflict):
		return refused(http.StatusConflict, err.Error())
	}
	return outcome{
		status: http.StatusServiceUnavailable,
		Text:   fmt.Sprintf("%s did not confirm it, so your click may have been lost. Look before you repeat it.", at),
	}
}

func (o outcome) linking(text, link string) outcome {
	o.LinkText = text
	o.Link = link
	return o
}

func (c *Console) acting(name string, act action) http.HandlerFunc {
	timeout := c.Timeout
	if strings.HasPrefix(name, "select-") {
		timeout = selectTimeout
	}
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		query := r.URL.Query()
		o := act(ctx, query)
		c.readings.forget()
		if o.status == 0 && o.redirect == "" {
			c.log.Info("admin action", "action", name, "queue", query.Get("queue"), "id", query.Get("id"))
		}
		c.render(w, r, page{template: "outcome", status: o.status, redirect: o.redirect, Title: "Action", Data: o}, 0)
	}
}
