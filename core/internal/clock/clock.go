// Package clock tells monotonic time as a Duration since start, which costs half of time.Now.
package clock

import (
	"context"
	"time"
)

// Clock counts from the moment it was made.
type Clock struct{ start time.Time }

// New starts a clock.
func New() Clock { return Clock{time.Now()} }

// Now is the time since New.
func (c Clock) Now() time.Duration { return time.Since(c.start) }

// Sleep waits for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
