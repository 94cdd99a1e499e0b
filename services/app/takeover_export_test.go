package app

// UnderAParent is l as a parent gives it, which shares the API's socket.
func (l Launch) UnderAParent(replaced <-chan struct{}) Launch {
	l.inherited, l.replaced = true, replaced
	return l
}
