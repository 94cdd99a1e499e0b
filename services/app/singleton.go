package app

import (
	"context"

	"github.com/lastcall/lastcall/services/internal/singleton"
	"github.com/lastcall/lastcall/supervisor"
)

// Singleton is [App.Add] for a service that runs in one replica at a time. The
// others stand by, and are ready.
//
// The service's context also ends when its replica has been without Postgres for
// 15 s. It then has 3 s to return, and may be run again later. If it does not
// return, the process exits before another replica can start it.
func (a *App) Singleton(child supervisor.Child) {
	a.mustBeDeclaring("Singleton")
	if !hasService(child) {
		a.Add(child) // to be reported with the other mistakes
		return
	}
	s := &singleton.Singleton{Child: child, DB: a.postgres.Own, Log: a.Log}
	if _, nested := child.Service.(*supervisor.Supervisor); nested { // the tree will not see that it is one
		child.StopTimeout = stopTimeout(child, 0)
		child.MayFinish = true
	}
	child.StartTimeout = 0 // it counts from each start, and not from standing by
	child.Service = supervisor.Func(func(ctx context.Context, ready func()) error {
		return s.Run(ctx, a.instance, ready)
	})
	a.Add(child)
}
