package main

import (
	"strings"
	"testing"

	"github.com/lastcall/lastcall/services/apptest"
)

func TestTheCensusRestarts(t *testing.T) {
	t.Setenv("CENSUS_EVERY", "10ms")
	a := apptest.Start(t, setup)
	a.DB.MustExec("ALTER TABLE endpoints RENAME TO away")
	apptest.Eventually(t, "it fails", func() bool { return strings.Contains(a.Log(), "restarting it") })
	a.DB.MustExec("INSERT INTO away (tenant, url, secret) VALUES ('acme', '', ''); ALTER TABLE away RENAME TO endpoints")
	apptest.Eventually(t, "it counts again", func() bool { return strings.Contains(a.Log(), "census endpoints=1") })
}
