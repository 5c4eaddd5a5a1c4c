// Package guard decides whether a call may reach the origin: a circuit breaker,
// then rate limits, then a concurrency cap.
package guard

import (
	"context"
	"sync"
	"time"
)

// Refusal is the error for a call that was not let through.
type Refusal struct {
	Reason     string
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return "refused: " + r.Reason }

// Outcome is how a call ended.
type Outcome uint8

// Only Failed and TimedOut count against the breaker.
const (
	Neutral Outcome = iota // cancelled, a client's mistake or a stream: says nothing of the origin
	Succeeded
	NotFound
	Failed
	TimedOut
)

// Guard is one rule's way to its origin. Any part may be nil.
type Guard struct {
	Breaker *Breaker
	Rates   []*Pacer
	Lane    *Lane
}

// Ask describes a call.
type Ask struct {
	Paths      []string // what is asked for, so that the breaker can tell one bad path from a bad origin
	Background bool
	Waited     *time.Duration // on Redis so far; rates add to it
	// Gone is closed if the client gives up, which it may do while the call runs on.
	Gone <-chan struct{}
	// Wanted is closed once a foreground caller waits for this background call, which then yields no longer.
	Wanted <-chan struct{}
	// Vouched is closed once a caller that already holds a slot of the cap waits for this call.
	// The call then runs in that slot; queueing for another could deadlock.
	Vouched <-chan struct{}
}

// Permit is a call that was let through.
type Permit struct {
	once   sync.Once
	report func(Outcome)
	slot   *slot
}

// Enter waits its turn. It fails with a *Refusal, or with ctx's error.
func (g *Guard) Enter(ctx context.Context, ask Ask) (*Permit, error) {
	p := &Permit{}
	var err error
	if g.Breaker != nil {
		p.report, err = g.Breaker.allow(ask.Paths)
	}
	for _, rate := range g.Rates {
		if err == nil {
			err = rate.wait(ctx, ask)
		}
	}
	if err == nil && g.Lane != nil {
		p.slot, err = g.Lane.acquire(ctx, ask)
	}
	if err != nil {
		p.Leave(Neutral)
		return nil, err
	}
	return p, nil
}

// Leave ends the call. Only the first Leave counts.
func (p *Permit) Leave(outcome Outcome) {
	p.once.Do(func() {
		if p.slot != nil {
			p.slot.release(outcome)
		}
		if p.report != nil {
			p.report(outcome)
		}
	})
}

// SharesCap reports whether calls through both guards compete for the same slots.
func (g *Guard) SharesCap(other *Guard) bool {
	return g.Lane != nil && other.Lane != nil && g.Lane.cap == other.Lane.cap
}
