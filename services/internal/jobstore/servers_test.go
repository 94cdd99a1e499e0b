package jobstore_test

import (
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

func init() { jobstore.Servers = apptest.Servers }
