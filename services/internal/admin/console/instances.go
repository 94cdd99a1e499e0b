package console

import (
	"context"
	"slices"
	"time"

	"github.com/lastcall/lastcall/services/internal/history"
)

// lately is for how long an instance that has ended is news.
const lately = time.Hour

type instancesPage struct {
	Self        string
	Live, Ended reading[[]history.Instance]
}

func (c *Console) instances(l *look) page {
	p := instancesPage{Self: c.History.Self}
	together(
		func() { p.Live = c.readLive(l) },
		func() { p.Ended = c.readEndedLately(l) },
	)
	return page{template: "instances", Section: "instances", Title: "Instances", Data: p}
}

func (c *Console) readLive(l *look) reading[[]history.Instance] {
	return read(l, postgres, "live instances", inTurn(c.historyTurn, c.History.Live))
}

func (c *Console) readEndedLately(l *look) reading[[]history.Instance] {
	return read(l, postgres, "ended lately", inTurn(c.historyTurn, c.endedLately))
}

func (c *Console) endedLately(ctx context.Context) ([]history.Instance, error) {
	const most = 200
	ended, err := c.History.Ended(ctx, "", most)
	return slices.DeleteFunc(ended, func(i history.Instance) bool { return time.Since(i.SeenAt) > lately }), err
}

// An instanceRow is an instance in a list.
type instanceRow struct {
	history.Instance
	IsSelf bool
}

func (p instancesPage) Rows(instances []history.Instance) (rows []instanceRow) {
	for _, i := range instances {
		rows = append(rows, instanceRow{i, i.ID == p.Self})
	}
	return rows
}

func (i instanceRow) IsDraining() bool { return i.State == history.Running && i.Draining != nil }
