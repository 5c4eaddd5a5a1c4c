// Package ledger remembers when each tag was last invalidated. An entry is stamped before its
// fill begins, and is valid while none of its tags has a later mark. So invalidating costs
// the same for one entry as for a million, and also reaches fills in flight.
package ledger

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/internal/clock"
	"github.com/avalanche/avalanche/internal/sqlhost"
)

// Generation is how many tags are remembered at least. At most four times as many are.
const Generation = 1 << 17

// Seq orders marks and stamps within a process. It is also the clock's reading at the mark.
type Seq int64

// Verdict is what the ledger knows of an entry.
type Verdict uint8

// From best to worst.
const (
	Valid   Verdict = iota
	Suspect         // no mark, but some may have been missed
	Expired         // may be served as stale
	Removed
)

// softly turns a tag into the one under which its soft marks are kept.
const softly Tag = 0x9e3779b97f4a7c15

// Ledger is safe for concurrent use.
type Ledger struct {
	clock   clock.Clock
	last    atomic.Int64
	full    chan struct{}
	holding atomic.Bool

	mu            sync.RWMutex
	recent, older map[Tag]Seq // a Commit's marks are negative
	olderEnd      Seq         // the last mark in older
	forgotten     Seq         // marks up to here are gone
	broken        Seq         // marks before this may be missing
	backdated     Seq         // marks up to here stand for invalidations that were made long before
	holds         holds

	rotating sync.Mutex
}

// New makes an empty ledger.
func New(c clock.Clock) *Ledger {
	return &Ledger{clock: c, recent: map[Tag]Seq{}, full: make(chan struct{}, 1)}
}

// Now is the stamp for a fill that begins now.
func (l *Ledger) Now() Seq { return Seq(l.last.Load()) }

// Change is one invalidation.
type Change struct {
	Tag    Tag
	Family Family // for Hold and Release, the id of the hold; for Commit, the mask of its grid
	Kind   Kind
}

// Kind says what a Change does. The values are part of the stored format.
type Kind byte

// Each of the first three also admits the tag to its family's Bloom filter. A release ignores kinds that it does not
// know.
const (
	Remove Kind = 1 + iota
	Expire
	Admit   // changes no entry
	Break   // invalidations were lost
	Hold    // no entry with the tag is valid for now
	Release // ends a hold
	Commit  // removes a grid of tags, after the database has committed a write
)

// Committed is the change for one grid of a commit.
func Committed(g sqlhost.Grid) Change {
	return Change{Kind: Commit, Tag: Tag(g.Base), Family: Family(g.Mask)}
}

// EachTag visits the tags that a change removes or expires.
func (c Change) EachTag(visit func(Tag)) {
	switch c.Kind {
	case Remove, Expire:
		visit(c.Tag)
	case Commit:
		for tag := range (sqlhost.Grid{Base: sqlhost.Tag(c.Tag), Mask: uint32(c.Family)}).Tags() {
			visit(Tag(tag))
		}
	}
}

// Apply records changes under one new Seq.
func (l *Ledger) Apply(changes []Change) Seq {
	l.mu.Lock()
	defer l.mu.Unlock()
	seq := max(l.Now()+1, Seq(l.clock.Now()))
	for _, c := range changes {
		switch c.Kind {
		case Remove:
			l.mark(c.Tag, seq)
		case Expire:
			l.mark(c.Tag^softly, seq)
		case Commit:
			c.EachTag(func(tag Tag) { l.mark(tag, -seq) })
		case Break:
			l.broken = seq
		case Hold:
			l.holds.add(c.Family, c.Tag, time.Duration(seq))
		case Release:
			l.holds.release(c.Family)
		}
	}
	l.holding.Store(len(l.holds.byID) > 0)
	l.last.Store(int64(seq))
	return seq
}

func (l *Ledger) mark(tag Tag, seq Seq) {
	l.recent[tag] = seq
	switch len(l.recent) {
	case Generation:
		select {
		case l.full <- struct{}{}:
		default:
		}
	case 2 * Generation: // the owner has fallen behind, and the bound comes first
		l.rotate(max(seq, -seq))
	}
}

// Full signals that the owner should call Rotate.
func (l *Ledger) Full() <-chan struct{} { return l.full }

// Crowded reports whether changes come so fast that their maker should call Rotate itself.
func (l *Ledger) Crowded() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(l.recent) >= Generation+Generation/2
}

// Rotate forgets the older generation of marks. Before that, recheck must Check every entry
// worth keeping, because a stamp from before the forgotten marks can no longer be verified.
func (l *Ledger) Rotate(recheck func()) {
	l.rotating.Lock()
	defer l.rotating.Unlock()
	began := l.Now()
	recheck()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.recent) >= Generation && l.olderEnd <= began {
		l.rotate(l.Now())
	}
}

func (l *Ledger) rotate(end Seq) {
	l.forgotten = l.olderEnd
	l.older, l.olderEnd = l.recent, end
	l.recent = map[Tag]Seq{}
}

// Stamp is an entry's place in the ledger.
type Stamp struct {
	filled  Seq
	clean   atomic.Int64 // the last Seq at which the entry was Valid
	present atomic.Int64 // the last Seq at which it was not Removed
	expired atomic.Int64 // the first soft mark that was found
}

// Set records the Seq from before the fill.
func (s *Stamp) Set(seq Seq) {
	s.filled = seq
	s.clean.Store(-1)
	s.present.Store(int64(seq))
}

// Filled is what the stamp was set to.
func (s *Stamp) Filled() Seq { return s.filled }

// ExpiredAt is when an Expired entry became so.
func (s *Stamp) ExpiredAt() time.Duration { return time.Duration(s.expired.Load()) }

// Check judges an entry. While nothing is invalidated it costs two atomic loads.
func (l *Ledger) Check(s *Stamp, tags []Tag) Verdict {
	if s.clean.Load() == l.last.Load() {
		return Valid
	}
	return l.check(s, tags)
}

func (l *Ledger) check(s *Stamp, tags []Tag) Verdict {
	l.mu.RLock()
	defer l.mu.RUnlock()
	since, now := Seq(s.present.Load()), l.last.Load()
	if since < l.forgotten || l.newestHold(tags) != nil {
		return Removed
	}
	if since < Seq(now) {
		for _, tag := range tags {
			if at := l.lastMark(tag, since); max(at, -at) > since {
				return Removed
			}
			if at := l.lastMark(tag^softly, since); at > since {
				s.expired.CompareAndSwap(0, int64(at))
			}
		}
		s.present.Store(now)
	}
	switch {
	case s.expired.Load() != 0:
		return Expired
	case s.filled < l.broken:
		return Suspect
	}
	s.clean.Store(now)
	return Valid
}

// Backdate says that the marks up to seq are of old invalidations, as those are that a new instance reads from the log.
func (l *Ledger) Backdate(seq Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.backdated = max(l.backdated, seq)
}

// LastInvalidated returns when one of the tags was last marked, if that was after since. Commits count only if asked.
func (l *Ledger) LastInvalidated(tags []Tag, since time.Duration, commits bool) (at time.Duration, found bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	last := max(Seq(since), l.backdated)
	if last >= l.Now() {
		return 0, false
	}
	for _, tag := range tags {
		mark := l.lastMark(tag, last)
		if commits {
			mark = max(mark, -mark)
		}
		if mark = max(mark, l.lastMark(tag^softly, last)); mark > last {
			last, found = mark, true
		}
	}
	if !found {
		return 0, false
	}
	return time.Duration(last), true
}

// RemovedByCommit returns the tag, if there is one, whose Commit was the first to remove an entry.
func (l *Ledger) RemovedByCommit(s *Stamp, tags []Tag) (first Tag, found bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	since, earliest := Seq(s.present.Load()), l.Now()+1
	for _, tag := range tags {
		if at := -l.lastMark(tag, since); at > since && at < earliest {
			first, earliest, found = tag, at, true
		}
	}
	return first, found
}

// lastMark may leave out marks that are no later than since.
func (l *Ledger) lastMark(tag Tag, since Seq) Seq {
	if seq, ok := l.recent[tag]; ok || since >= l.olderEnd {
		return seq
	}
	return l.older[tag]
}
