package config_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// imageVariables returns what the Dockerfile's ENV sets.
func imageVariables(t *testing.T) string {
	t.Helper()
	dockerfile, err := os.ReadFile("../../docs/deploy/Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	var pairs []string
	for _, match := range regexp.MustCompile(`(?m)^ENV (.*)$`).FindAllStringSubmatch(string(dockerfile), -1) {
		pairs = append(pairs, match[1])
	}
	return strings.Join(pairs, " ")
}

func TestTheDrainFitsTheLauncher(t *testing.T) {
	const (
		kubernetes = "KUBERNETES_SERVICE_HOST=k "
		ecs        = "ECS_CONTAINER_METADATA_URI_V4=set "
	)
	image := imageVariables(t) + " "
	// The grace period, the worker's timeout, the delay and the API's timeout.
	for vars, want := range map[string]string{
		"":                          "0s 30s 0s 10s",
		"container=lxc":             "0s 30s 0s 10s",
		"container=podman":          "10s 8s 0s 8s",
		"K_SERVICE=s":               "10s 8s 0s 8s",
		"CLOUD_RUN_JOB=j":           "10s 8s 0s 8s",
		"CLOUD_RUN_WORKER_POOL=p":   "10s 8s 0s 8s",
		image:                       "10s 8s 0s 8s",
		image + "FLY_MACHINE_ID=m":  "5s 3s 0s 3s",
		image + "DYNO=web.1":        "30s 28s 0s 10s",
		image + ecs:                 "30s 28s 0s 10s",
		image + kubernetes:          "30s 28s 5s 10s",
		kubernetes + "K_SERVICE=kn": "30s 28s 5s 10s",
		ecs + "SHUTDOWN_DELAY=25s":  "30s 28s 18s 10s",

		kubernetes + "API_SHUTDOWN_TIMEOUT=20s":   "30s 28s 5s 20s",
		kubernetes + "API_SHUTDOWN_TIMEOUT=1m":    "1m7s 28s 5s 1m0s",
		kubernetes + "WORKER_SHUTDOWN_TIMEOUT=2m": "2m2s 2m0s 5s 10s",
		kubernetes + "WORKER_SHUTDOWN_TIMEOUT=5s": "30s 5s 5s 10s",
		ecs + "WORKER_SHUTDOWN_TIMEOUT=100s":      "1m42s 1m40s 0s 10s",
		image + "WORKER_SHUTDOWN_TIMEOUT=1m":      "1m2s 1m0s 0s 8s",
		"K_SERVICE=s WORKER_SHUTDOWN_TIMEOUT=1m":  "10s 8s 0s 8s",
		"DYNO=web.1 API_SHUTDOWN_TIMEOUT=1m":      "30s 28s 0s 28s",

		image + "SHUTDOWN_GRACE_PERIOD=1m":                          "1m0s 30s 0s 10s",
		image + "SHUTDOWN_GRACE_PERIOD=0":                           "0s 30s 0s 10s",
		ecs + "SHUTDOWN_GRACE_PERIOD=20s API_SHUTDOWN_TIMEOUT=100s": "20s 18s 0s 18s",
	} {
		cfg, err := load(t, servers, strings.Fields(vars)...)
		got := fmt.Sprint(cfg.ShutdownGracePeriod, cfg.WorkerShutdownTimeout, cfg.ShutdownDelay, cfg.APIShutdownTimeout)
		if err != nil || got != want {
			t.Errorf("%s: %s (%v), want %s", vars, got, err, want)
		}
	}
}

func TestADevelopmentContainerIsNoDeployment(t *testing.T) {
	if cfg, err := load(t, "", "container=podman"); err != nil || cfg.Env != "development" {
		t.Error(cfg.Env, err)
	}
}

func TestReservingTimeAfterTheDrains(t *testing.T) {
	const kubernetes = "KUBERNETES_SERVICE_HOST=k "
	defer replaceEnvironment(os.Environ())
	// What is granted of 10 s, then as above.
	for vars, want := range map[string]string{
		"":                         "10s 0s 30s 0s 10s",
		"SHUTDOWN_GRACE_PERIOD=1m": "10s 1m0s 30s 0s 10s",
		kubernetes:                 "10s 30s 18s 5s 10s",
		"container=docker":         "4s 10s 4s 0s 4s",

		"container=docker WORKER_SHUTDOWN_TIMEOUT=1s API_SHUTDOWN_TIMEOUT=2s": "6s 10s 1s 0s 2s",
		kubernetes + "WORKER_SHUTDOWN_TIMEOUT=2m":                             "10s 2m12s 2m0s 5s 10s",
		kubernetes + "API_SHUTDOWN_TIMEOUT=1m":                                "10s 1m17s 18s 5s 1m0s",
		"DYNO=web.1 WORKER_SHUTDOWN_TIMEOUT=1m":                               "10s 30s 18s 0s 10s",
	} {
		cfg, err := load(t, servers, strings.Fields(vars)...)
		replaceEnvironment(strings.Fields(vars))
		granted := cfg.Reserve(10*time.Second, cfg)
		got := fmt.Sprint(granted, cfg.ShutdownGracePeriod, cfg.WorkerShutdownTimeout, cfg.ShutdownDelay, cfg.APIShutdownTimeout)
		if err != nil || got != want {
			t.Errorf("%s: %s (%v), want %s", vars, got, err, want)
		}
	}
}
