package jobstore

import "bytes"

// HasProgressed reports whether the run has kept a checkpoint other than the one
// that it began with.
func (c *Claim) HasProgressed() bool {
	checkpoint := c.checkpoint.Load()
	return checkpoint != nil && !bytes.Equal(*checkpoint, c.Resume)
}
