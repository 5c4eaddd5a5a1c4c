package guard

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"
)

const (
	breakerWindow = 10 * time.Second
	trackedPaths  = 1024
	probes        = 3
)

var (
	errFailed   = errors.New("failed")
	errExcluded = errors.New("excluded")
)

// BreakerSettings has no defaults of its own.
type BreakerSettings struct {
	Ratio    float64
	MinCalls int
	OpenFor  time.Duration
	OnChange func(open bool) // must not call the breaker
}

// Breaker stops calls to an origin that keeps failing. The path that fails most is left out of
// the count: otherwise anyone who finds one bad URL could close the route to everybody.
type Breaker struct {
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	open    *Refusal

	mu      sync.Mutex
	current pathFailures
	earlier pathFailures
	turned  time.Time
	worst   string // the path left out when the breaker opened
}

type pathFailures map[string]uint32

// NewBreaker makes a closed breaker.
func NewBreaker(s BreakerSettings) *Breaker {
	b := &Breaker{open: &Refusal{"breaker", s.OpenFor}}
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests:  probes,
		Interval:     breakerWindow,
		BucketPeriod: time.Second,
		Timeout:      s.OpenFor,
		IsExcluded:   func(err error) bool { return errors.Is(err, errExcluded) },
		ReadyToTrip: func(c gobreaker.Counts) bool {
			failures := c.TotalFailures - min(c.TotalFailures, b.worstCount())
			calls := c.TotalSuccesses + failures
			return int(calls) >= s.MinCalls && float64(failures) > s.Ratio*float64(calls)
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed || to == gobreaker.StateClosed {
				s.OnChange(to != gobreaker.StateClosed)
			}
		},
	})
	return b
}

// Open reports whether the breaker is refusing calls or still probing.
func (b *Breaker) Open() bool { return b != nil && b.circuit.State() != gobreaker.StateClosed }

func (b *Breaker) allow(paths []string) (func(Outcome), error) {
	done, err := b.circuit.Allow()
	if err != nil {
		return nil, b.open
	}
	return func(outcome Outcome) {
		switch {
		case outcome == Succeeded, outcome == NotFound:
			done(nil)
		case outcome < Failed, b.noteFailure(paths) && b.Open():
			done(errExcluded)
		default:
			done(errFailed)
		}
	}, nil
}

// noteFailure counts a failure, and reports whether it involves the path that is left out.
func (b *Breaker) noteFailure(paths []string) (worst bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if since := time.Since(b.turned); since > breakerWindow {
		b.earlier, b.current, b.turned = b.current, pathFailures{}, time.Now()
		if since > 2*breakerWindow {
			b.earlier = nil
		}
	}
	for _, path := range paths {
		if b.current[path] > 0 || len(b.current) < trackedPaths {
			b.current[path]++
		}
	}
	return slices.Contains(paths, b.worst)
}

// worstCount covers more than the breaker's window, so it errs towards staying closed.
func (b *Breaker) worstCount() (most uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for path, n := range b.current {
		if n += b.earlier[path]; n > most {
			most, b.worst = n, path
		}
	}
	for path, n := range b.earlier {
		if n > most {
			most, b.worst = n, path
		}
	}
	return most
}
