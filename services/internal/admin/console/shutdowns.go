package console

import (
	"context"
	"fmt"

	"github.com/lastcall/lastcall/services/internal/history"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

type shutdownsPage struct {
	Ended  reading[[]history.Instance]
	Paging paging
}

func (c *Console) shutdowns(l *look) page {
	after := l.query.Get("after")
	ask := func(ctx context.Context) ([]history.Instance, error) {
		if !jobstore.Storable(after) {
			return nil, fmt.Errorf("%w: the page's address %s", jobstore.ErrInvalid, jobstore.Unstorable)
		}
		return c.History.Ended(ctx, after, pageSize+1)
	}
	ended := read(l, postgres, "shutdowns "+after, inTurn(c.historyTurn, ask))
	next := ""
	if len(ended.Value) > pageSize {
		ended.Value = ended.Value[:pageSize]
		next = ended.Value[pageSize-1].ID
	}
	p := shutdownsPage{ended, pagingOf("/shutdowns", l.query, next)}
	return page{template: "shutdowns", status: ended.status(), Section: "shutdowns", Title: "Shutdowns", Data: p}
}
