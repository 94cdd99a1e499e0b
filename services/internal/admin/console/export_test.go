package console

// Routes returns the pattern of each page and action.
func Routes() (patterns []string) {
	var c Console
	for path := range c.pageRoutes() {
		patterns = append(patterns, "GET "+path)
	}
	for name := range c.actionRoutes() {
		patterns = append(patterns, "POST /actions/"+name)
	}
	return patterns
}
