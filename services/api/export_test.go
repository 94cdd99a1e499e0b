package api

import "time"

// SetStallTimeout saves tests the wait for the real one.
func (s *Server) SetStallTimeout(d time.Duration) { s.stallTimeout = d }
