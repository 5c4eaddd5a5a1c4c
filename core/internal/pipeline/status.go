package pipeline

import (
	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/response"
)

// The values of Cache-Status (RFC 9211). They are only ever written: code that must know the answer gets it as a value.
const (
	statusHit          = "avalanche; hit"
	statusStored       = "avalanche; fwd=miss; stored"
	statusFailed       = "avalanche; fwd=miss; detail=failed"
	statusStaleIfError = statusHit + "; detail=stale-if-error"
	statusOtherRelease = statusHit + "; detail=other-release"
	statusWrite        = "avalanche; fwd=method"
	statusUnconfirmed  = statusWrite + "; detail=unconfirmed"
)

var statusOfSource = [...]string{
	cachetrace.Miss:      statusStored,
	cachetrace.Memory:    statusHit,
	cachetrace.Redis:     statusHit + "; detail=redis",
	cachetrace.Coalesced: "avalanche; fwd=miss; collapsed",
	cachetrace.Stale:     statusHit + "; detail=stale",
}

func statusUnstored(why reason.Reason) string {
	return `avalanche; fwd=miss; detail="` + why.String() + `"`
}
func statusBypass(why reason.Reason) string {
	return `avalanche; fwd=bypass; detail="` + why.String() + `"`
}
func statusRefused(why reason.Kind) string { return "avalanche; detail=" + string(why) }
func statusFallback(why reason.Kind) string {
	return `avalanche; detail="fallback ` + string(why) + `"`
}

// addStatus adds our Cache-Status to the handler's response, unless a mount further down has given one.
// Without a rule there is no run through which that mount could say so, and any Cache-Status counts.
func (x *Exchange) addStatus(cacheStatus string) {
	if !x.answeredBelow.Load() && (x.rule != nil || !x.out.Fields.Has(response.CacheStatus)) {
		x.out.Fields = x.out.Fields.Add(response.CacheStatus, cacheStatus)
	}
}

// count records how the request was answered. why may be zero.
func (x *Exchange) count(answer cachetrace.Answer, why reason.Reason) {
	if x.rule != nil {
		x.engine().Count(x.r.Context(), x.rule.Policy, answer, why)
	}
	if x.visit != nil {
		x.visit.note(answer, why)
	}
}

// countUnstored is count for a response that its caller alone gets. Its reason also shows in statistics and advice.
func (x *Exchange) countUnstored(answer cachetrace.Answer, why reason.Reason) {
	if x.count(answer, why); x.rule != nil && why.Given() {
		if x.rule.Queries != nil && (why.Kind == reason.Header || why.Kind == reason.Cookie) {
			why.Kind = reason.QueriesOnly // which is how the rule is meant to serve members
		}
		x.rule.Record.NoteUnstored(why)
	}
}
