package app

import "errors"

func (c *command) supervise() error { return errors.ErrUnsupported }

func (c *command) reload() error { return errors.ErrUnsupported }
