package engine

import (
	"time"

	"github.com/avalanche/avalanche/core/internal/ledger"
)

// An entry that was filled soon after an invalidation may have read a replica that lacked the write. It is settling:
// it lives until SettleTime after the invalidation, and is then filled once more.
const (
	// Instances hear of an invalidation at slightly different times, so the second fill comes this share later.
	settleMargin = 0.05
	// The entry is still served while that fill runs, for this share of SettleTime or twice as long as the first took.
	settleGrace       = 0.25
	pinnedStandsInFor = 7 * 24 * time.Hour
)

// limitIfSettling is for a new entry whose run took the given time.
func (e *Engine) limitIfSettling(en *Entry, run *Run, took time.Duration) {
	if e.SettleTime <= 0 {
		return
	}
	margin, until := time.Duration(settleMargin*float64(e.SettleTime)), time.Duration(run.settlesAt.Load())
	// A commit that sqlcache has seen is on the primary already.
	if at, found := e.Ledger.LastInvalidated(en.Tags, run.began-e.SettleTime, run.Queries.ReadReplica.Load()); found {
		until = max(until, at+e.SettleTime+margin)
	}
	if until == 0 || en.Fresh <= 0 {
		return
	}
	var grace time.Duration
	if en.policy.EarlyRefresh || en.StaleWhileRevalidate > 0 {
		grace = max(time.Duration(settleGrace*float64(e.SettleTime)), 2*took)
	}
	if en.Null || !en.Spec.refreshable() {
		grace = 0
	}
	fresh, served := max(until-en.created, margin), en.Fresh+en.StaleWhileRevalidate
	usable := max(served, en.Fresh+en.StaleIfError)
	if en.pinned {
		usable = max(usable, pinnedStandsInFor)
	}
	if fresh < en.Fresh {
		en.Fresh, en.refreshAt = fresh, en.created+fresh
	}
	en.StaleWhileRevalidate = min(served, fresh+grace) - en.Fresh
	if !en.Null { // if the second fill fails, the entry is as good as it would have been
		en.StaleIfError = usable - en.Fresh
	}
	en.settling, en.declared, en.pinned = true, true, false
}

// isRefilledUnread reports whether a settling entry's second fill waits for no reader, so that what was warmed,
// pinned or asked for once stays cached.
func (en *Entry) isRefilledUnread() bool {
	return en.settling && !en.Null && en.refreshAt >= en.created+en.Fresh &&
		(en.policy.EarlyRefresh || en.policy.Pinned)
}

// hasJustSettled reports whether only its time is up for a settling entry.
func (e *Engine) hasJustSettled(en *Entry) bool {
	return en.settling && e.Ledger.Check(&en.stamp, en.Tags) <= ledger.Suspect
}
