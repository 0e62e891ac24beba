package config

import "errors"

// Checker gathers the problems of one entry, each at its key, so that a user sees them all at once.
type Checker struct {
	Node
	Problems []error
}

// Has reports whether the entry gives key a value.
func (c *Checker) Has(key string) bool { return c.get(key).exists() }

// Add notes a problem, unless it is nil.
func (c *Checker) Add(problem error) {
	if problem != nil {
		c.Problems = append(c.Problems, problem)
	}
}

// Fail notes a problem at key.
func (c *Checker) Fail(key, format string, args ...any) { c.Add(c.Get(key).Errorf(format, args...)) }

// FailIf is [Checker.Fail], where something is wrong.
func (c *Checker) FailIf(wrong bool, key, format string, args ...any) {
	if wrong {
		c.Fail(key, format, args...)
	}
}

// Forbid refuses keys that would have no effect, since their writer expects one.
func (c *Checker) Forbid(why string, keys ...string) {
	for _, key := range keys {
		c.FailIf(c.Has(key), key, "%s", why)
	}
}

// Err joins the problems.
func (c *Checker) Err() error { return errors.Join(c.Problems...) }
