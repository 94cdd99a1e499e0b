package config_test

import (
	"strings"
	"testing"

	"github.com/lastcall/lastcall/infra/config"
)

func TestBadQueueLimitsAreRefused(t *testing.T) {
	const malformed = "WORKER_QUEUE_LIMITS: must be distinct queues, each with a limit of at least 1"
	for value, want := range map[string]string{
		"low:0": malformed, "low:-1": malformed, "low": malformed, "low:two": malformed, "low:1,low:2": malformed,
	} {
		t.Setenv("WORKER_QUEUE_LIMITS", value)
		if _, err := config.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", value, err)
		}
	}
}
