package app

// AsChild returns the launch with what a parent would give it.
func (l Launch) AsChild(instance string, dead <-chan string) Launch {
	l.instance = instance
	l.dead = dead
	return l
}
