// Package cachetrace has the hooks for observing a cache, in the manner of net/http/httptrace.
// Give a Trace to the cache's Observe method.
package cachetrace

import (
	"context"
	"time"
)

// Trace is a set of hooks, any of which may be nil. They are called concurrently, and should return quickly.
type Trace struct {
	// Answered is called once for each request that a rule covers, and for each id that a loader is asked for.
	// It runs on the caller's goroutine, with the caller's context.
	Answered func(context.Context, AnswerInfo)
	// FillStart is called before a handler or a load function runs to make an entry, on the goroutine that starts it.
	// The run gets the context that it returns, which must be derived from ctx. done, unless it is nil, is called
	// after the run with the cause of its failure, or nil.
	FillStart func(ctx context.Context, info FillInfo) (_ context.Context, done func(error))
	// Invalidated is called when an invalidation that was made on this instance has returned.
	Invalidated func(context.Context, InvalidationInfo)
}

// AnswerInfo says how a caller was answered.
type AnswerInfo struct {
	// Rule is the name of the rule or loader.
	Rule   string
	Answer Answer
	// Reason says why the result was not stored, or why the caller was refused: "cookie session", "overloaded".
	Reason string
}

// FillInfo describes a run that makes entries.
type FillInfo struct {
	Rule string
	// Keys has a route's path, or a loader's ids.
	Keys []string
	// Background is set for a refresh or a warm-up, for which no client waits.
	Background bool
}

// InvalidationInfo describes one call or commit, or all that one write request has invalidated.
type InvalidationInfo struct {
	Tags, URLs []string
	// Tables is set for a commit through sqlcache.
	Tables []string
	// Rule is set by InvalidateRule, and All by InvalidateAll.
	Rule string
	All  bool
	// Soft is set by Expire.
	Soft bool

	Took time.Duration
	Err  error
}

// Answer is how a caller was answered. Each counts under exactly one.
type Answer uint8

// The answers.
const (
	Miss      Answer = iota // by a fill of its own
	Memory                  // from memory
	Redis                   // from Redis
	Coalesced               // by another caller's fill
	Stale                   // with an expired entry, while it is refreshed
	Null                    // with a stored "not found"
	Filtered                // by a Bloom filter
	Bypassed                // by the handler, on the request as it came
	Degraded                // with stale data or the fallback, after a failure or refusal
	Shed                    // with 503
	Limited                 // as over RequestRate or ClientRate
	Cancelled               // not at all, as it had gone
	Shadowed                // by the handler, on a rule in shadow mode
)

// String is the answer's name in metrics.
func (a Answer) String() string {
	return [...]string{
		"miss", "memory", "redis", "coalesced", "stale", "null", "filtered",
		"bypassed", "degraded", "shed", "limited", "cancelled", "shadowed",
	}[a]
}
