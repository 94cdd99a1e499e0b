package config

import (
	"os"
	"strings"
	"time"
)

// A launcher is what starts the process, and kills it if it is slow to stop.
// The zero launcher is an unknown one, which may wait for ever.
type launcher struct {
	grace   time.Duration // from its signal to its kill, unless it is told otherwise
	fixed   bool          // it cannot be told otherwise
	delay   time.Duration // how long it may still send requests after its signal
	deploys bool          // it is not where people develop
}

// findLauncher goes by the variables that launchers set. The order matters:
// Knative sets K_SERVICE under Kubernetes, and any of them may run an image
// that sets container.
func findLauncher() launcher {
	const routingDelay = 5 * time.Second
	kubernetes := isSet("KUBERNETES_SERVICE_HOST")
	switch {
	case isSet("DYNO"): // Heroku
		heroku := launcher{grace: 30 * time.Second, fixed: true, deploys: true}
		if kubernetes {
			heroku.delay = routingDelay
		}
		return heroku
	case kubernetes:
		return launcher{grace: 30 * time.Second, delay: routingDelay, deploys: true}
	case isSet("K_SERVICE"), isSet("CLOUD_RUN_JOB"), isSet("CLOUD_RUN_WORKER_POOL"): // Cloud Run
		return launcher{grace: 10 * time.Second, fixed: true, deploys: true}
	case isSet("ECS_CONTAINER_METADATA_URI_V4"), strings.HasPrefix(os.Getenv("AWS_EXECUTION_ENV"), "AWS_ECS_"):
		return launcher{grace: 30 * time.Second, deploys: true}
	case isSet("FLY_MACHINE_ID"):
		return launcher{grace: 5 * time.Second, deploys: true}
	case os.Getenv("container") == "docker", os.Getenv("container") == "podman":
		return launcher{grace: 10 * time.Second}
	default:
		return launcher{}
	}
}

// closingTime is the part of the grace period that is kept for handing work
// back and closing up.
const closingTime = 2 * time.Second

// Fit shortens a stop timeout so that it ends within the grace period.
func (c Config) Fit(timeout time.Duration) time.Duration {
	if c.ShutdownGracePeriod == 0 {
		return timeout
	}
	return min(timeout, c.ShutdownGracePeriod-closingTime)
}

// fitDrain settles the grace period, and shortens the timeouts to end within it.
//
// Where the grace period is only the launcher's default, a timeout that the user
// set stands: the launcher may have been told to wait for it. That says nothing
// of the other timeout, which may be that of another deployment.
func (c *Config) fitDrain(l launcher) {
	stated := isSet("SHUTDOWN_GRACE_PERIOD")
	if !stated {
		c.ShutdownGracePeriod = l.grace
	}
	if c.ShutdownGracePeriod == 0 {
		return
	}

	certain := stated || l.fixed
	c.fitTimeouts(certain || !isSet("WORKER_SHUTDOWN_TIMEOUT"), certain || !isSet("API_SHUTDOWN_TIMEOUT"))
}

// Settle checks settings that a program has changed since they were as in before,
// and fits the drain as [Load] would have, had they come from the environment.
func (c *Config) Settle(before Config) error {
	if err := c.validate(); err != nil {
		return err
	}
	if c.ShutdownGracePeriod == 0 {
		return nil
	}
	certain := c.isGraceCertain(before)
	c.fitTimeouts(certain, certain || c.APIShutdownTimeout == before.APIShutdownTimeout)
	return nil
}

// isGraceCertain is false if the grace period is only the launcher's default.
func (c Config) isGraceCertain(before Config) bool {
	return isSet("SHUTDOWN_GRACE_PERIOD") || c.ShutdownGracePeriod != before.ShutdownGracePeriod || findLauncher().fixed
}

// Reserve shortens the drains so that the grace period has room after them, and
// returns how much: what is wanted or, if that does not fit, at least half of the
// time. before is as for [Config.Settle].
func (c *Config) Reserve(wanted time.Duration, before Config) time.Duration {
	if c.ShutdownGracePeriod == 0 {
		return wanted
	}
	usual := findLauncher().grace
	certain := c.isGraceCertain(before) || usual == 0
	if !certain {
		c.ShutdownGracePeriod = usual // fitTimeouts lengthens it again for a timeout that stands
	}
	room := c.ShutdownGracePeriod - closingTime
	granted := min(wanted, max(room/2, room-c.longestDrain()))

	workerIsSet := isSet("WORKER_SHUTDOWN_TIMEOUT") || c.WorkerShutdownTimeout != before.WorkerShutdownTimeout
	apiIsSet := isSet("API_SHUTDOWN_TIMEOUT") || c.APIShutdownTimeout != before.APIShutdownTimeout
	c.ShutdownGracePeriod -= granted
	c.fitTimeouts(certain || !workerIsSet, certain || !apiIsSet)
	c.ShutdownGracePeriod += granted
	return granted
}

func (c Config) longestDrain() time.Duration {
	return max(c.WorkerShutdownTimeout, c.ShutdownDelay+c.APIShutdownTimeout)
}

// fitTimeouts shortens the timeouts that it is told to, and lengthens the grace
// period for the others.
func (c *Config) fitTimeouts(worker, api bool) {
	if worker {
		c.WorkerShutdownTimeout = c.Fit(c.WorkerShutdownTimeout)
	}
	if api {
		c.fitAPI()
	}
	c.ShutdownGracePeriod = max(c.ShutdownGracePeriod, c.longestDrain()+closingTime)
}

// fitAPI has the delay give way first, down to half of the time.
func (c *Config) fitAPI() {
	room := c.ShutdownGracePeriod - closingTime
	c.ShutdownDelay = min(c.ShutdownDelay, max(room/2, room-c.APIShutdownTimeout))
	c.APIShutdownTimeout = min(c.APIShutdownTimeout, room-c.ShutdownDelay)
}
