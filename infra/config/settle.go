package config

// Settle checks settings that a program has changed, and fits their timeouts to
// the grace period, as [Load] does.
func (c *Config) Settle() error {
	if err := c.validate(); err != nil {
		return err
	}
	c.WorkerShutdownTimeout = c.Fit(c.WorkerShutdownTimeout)
	if c.Fit(c.ShutdownDelay+c.APIShutdownTimeout) < c.ShutdownDelay+c.APIShutdownTimeout {
		room := c.Fit(c.ShutdownGracePeriod)
		c.ShutdownDelay = min(c.ShutdownDelay, max(room/2, room-c.APIShutdownTimeout))
		c.APIShutdownTimeout = room - c.ShutdownDelay
	}
	return nil
}
