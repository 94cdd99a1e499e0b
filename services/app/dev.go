package app

import "errors"

func (c *command) dev() error { return errors.ErrUnsupported }
