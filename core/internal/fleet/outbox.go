package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/internal/ledger"
)

const (
	// MaxQueued is how many distinct changes wait for Redis to return.
	MaxQueued = 100_000
	// Our changes of the last keepFor, up to maxKept, are published again if the log loses them.
	keepFor = 10 * time.Minute
	maxKept = 50_000

	resendAfter    = time.Second
	recordsPerCall = 64
	// A write need not wait for the round trip of the one before it.
	parallelDeliveries = 4
)

var errOverflow = errors.New("the queue is full: the others will refill their entries at a paced rate instead")

// The outbox holds our changes until we have read them back from the log.
type outbox struct {
	wake chan struct{}
	lag  atomic.Int64

	mu       sync.Mutex
	open     *pendingRecord // still taking changes
	unechoed map[uint64]*pendingRecord
	queued   int                // changes in unheard
	lost     bool               // some did not fit, which the others must be told
	pending  map[ledger.Tag]int // tags in unheard
	unsent   map[ledger.Change]*pendingRecord
	kept     []*pendingRecord // oldest first
	keptSum  int
	searched map[uint64]*pendingRecord // kept, but not yet found in the log since it broke
}

// A pendingRecord becomes one record.
type pendingRecord struct {
	nonce    uint64
	changes  []ledger.Change
	made     time.Duration
	resend   time.Duration
	answer   atomic.Pointer[error] // Redis's, to the latest sending
	echoed   chan struct{}
	receipt  *receipt
	retained bool // it is in kept already
}

func (o *outbox) init() {
	o.wake = make(chan struct{}, 1)
	o.unechoed, o.unsent = map[uint64]*pendingRecord{}, map[ledger.Change]*pendingRecord{}
	o.pending = map[ledger.Tag]int{}
}

// PieceSize is the most changes that one call to Publish should have.
const PieceSize = changesPerRecord * recordsPerCall / 4

// Publish tells the other instances, and waits until they have confirmed, for at most limit. If Redis does not take
// the changes, they stay queued and are sent later. It also waits until we have read them back, so that the echo
// can't undo a fill made after it returns.
func (f *Fleet) Publish(ctx context.Context, changes []ledger.Change, limit time.Duration) error {
	if f.isDown() { // holds are over long before Redis is back, and no two are alike, so they would fill the queue
		changes = slices.DeleteFunc(slices.Clone(changes), func(c ledger.Change) bool {
			return c.Kind == ledger.Hold || c.Kind == ledger.Release
		})
	}
	records, overflow := f.outbox.add(changes, f.Clock.Now())
	signal(f.outbox.wake)
	switch {
	case overflow:
		return errOverflow
	case f.isDown():
		return errDown
	case limit > 0 && (!f.hasContact() || len(changes) == PieceSize):
		// A worker's first call includes connecting, and a long one must not fill the queue.
		limit = max(limit, f.backgroundTimeout())
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errTimeout)
	defer cancel()
	for _, p := range records {
		select {
		case <-p.echoed:
		case <-ctx.Done():
			if answer := p.answer.Load(); answer == nil {
				return context.Cause(ctx)
			} else if *answer != nil {
				return *answer
			}
		}
	}
	for _, p := range records {
		if err := f.awaitReceipt(ctx, p.receipt); err != nil {
			return err
		}
	}
	return nil
}

func (f *Fleet) isDown() bool { return f.hasContact() && !f.following.Load() || f.ctx.Err() != nil }

func (f *Fleet) hasContact() bool {
	select {
	case <-f.contacted:
		return true
	default:
		return false
	}
}

func (o *outbox) add(changes []ledger.Change, now time.Duration) (records []*pendingRecord, overflow bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range changes {
		if o.unsent[c] == nil && o.queued >= MaxQueued {
			o.lost = true
			return nil, true
		}
		p := o.unsent[c]
		if p == nil {
			if o.open == nil || len(o.open.changes) == changesPerRecord {
				o.open = o.newRecord(now)
			}
			p = o.open
			p.changes, o.unsent[c] = append(p.changes, c), p
			o.count(c, 1)
		}
		if len(records) == 0 || records[len(records)-1] != p {
			records = append(records, p)
		}
	}
	return records, false
}

func (o *outbox) newRecord(now time.Duration) *pendingRecord {
	p := &pendingRecord{nonce: newID(), made: now, echoed: make(chan struct{}), receipt: newReceipt()}
	o.unechoed[p.nonce] = p
	return p
}

func (o *outbox) count(c ledger.Change, n int) {
	o.queued += n
	c.EachTag(func(tag ledger.Tag) {
		if o.pending[tag] += n; o.pending[tag] == 0 {
			delete(o.pending, tag)
		}
	})
}

// Pending reports whether we invalidated one of tags and the log does not show it yet.
// The log alone would then make an old entry look valid.
func (f *Fleet) Pending(tags []ledger.Tag) bool {
	o := &f.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.pending) > 0 && slices.ContainsFunc(tags, func(tag ledger.Tag) bool { return o.pending[tag] > 0 })
}

// Backlog is how many changes wait to be published, and how long the latest took to come back from the log.
func (f *Fleet) Backlog() (queued int, lag time.Duration) {
	o := &f.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	lag = time.Duration(o.lag.Load())
	for _, p := range o.unechoed {
		if !p.retained && len(p.changes) > 0 {
			lag = max(lag, f.Clock.Now()-p.made)
		}
	}
	return o.queued, lag
}

func (f *Fleet) send() {
	<-f.contacted // the first heartbeat makes our inbox, without which confirmations are lost
	ticker := time.NewTicker(retryEvery)
	defer ticker.Stop()
	for busy := make(chan struct{}, parallelDeliveries); ; {
		select {
		case <-f.outbox.wake:
		case <-ticker.C:
			f.confirmations.giveUp(f.Clock.Now() - min(max(f.Budget, silentAfterLeast), silentAfterMost))
		case <-f.ctx.Done():
			return
		}
		if f.isDown() {
			continue
		}
		busy <- struct{}{}
		due := f.outbox.due(f.Clock.Now())
		f.tasks.Go(func() {
			defer func() { <-busy }()
			for records := range slices.Chunk(due, recordsPerCall) {
				if f.deliver(records) != nil {
					break
				}
			}
		})
	}
}

func (f *Fleet) deliver(records []*pendingRecord) error {
	args := []string{f.membership.id}
	for _, p := range records {
		args = append(args, encodeRecord(p.nonce, p.changes))
		f.confirmations.expect(p.nonce, p.receipt, f.Clock.Now())
	}
	instances, err := within(f, f.backgroundTimeout(), func(ctx context.Context) ([]string, error) {
		pipe := f.Client.Pipeline()
		pipe.Eval(ctx, appendScript, []string{f.LogKey()}, args)
		listed := pipe.ZRange(ctx, f.instancesKey(), 0, -1)
		_, err := pipe.Exec(ctx)
		return listed.Val(), err
	})
	others := slices.DeleteFunc(instances, func(id string) bool { return id == f.membership.id })
	for _, p := range records {
		if p.answer.Store(&err); err == nil {
			f.confirmations.list(p.nonce, others)
		}
	}
	if err != nil {
		f.noteError(err)
	}
	return err
}

// due seals and returns the records to send now.
func (o *outbox) due(now time.Duration) (records []*pendingRecord) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lost && o.queued < MaxQueued {
		p := o.newRecord(now)
		p.changes, o.lost = []ledger.Change{{Kind: ledger.Break}}, false
		o.count(p.changes[0], 1)
	}
	o.open = nil
	if len(o.unsent) > changesPerRecord {
		o.unsent = map[ledger.Change]*pendingRecord{} // clearing a large map stays slow
	}
	clear(o.unsent)
	for _, p := range o.unechoed {
		if now >= p.resend {
			p.resend, records = now+resendAfter, append(records, p)
		}
	}
	// Oldest first, so that the empty record that follows a break ends up last.
	slices.SortFunc(records, func(a, b *pendingRecord) int { return int(a.made - b.made) })
	return records
}

func (o *outbox) markEchoed(nonce uint64, now time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.searched, nonce)
	p := o.unechoed[nonce]
	if p == nil {
		return
	}
	delete(o.unechoed, nonce)
	if p.retained || len(p.changes) == 0 {
		return
	}
	close(p.echoed)
	o.lag.Store(int64(now - p.made))
	for _, c := range p.changes {
		o.count(c, -1)
	}
	p.retained, o.kept, o.keptSum = true, append(o.kept, p), o.keptSum+len(p.changes)
	for len(o.kept) > 0 && (o.keptSum > maxKept || p.made-o.kept[0].made > keepFor) {
		o.keptSum -= len(o.kept[0].changes)
		o.kept[0], o.kept = nil, o.kept[1:]
	}
}

// startSearch begins a search for our kept records while the log is read again.
func (o *outbox) startSearch() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.searched = make(map[uint64]*pendingRecord, len(o.kept))
	for _, p := range o.kept {
		o.searched[p.nonce] = p
	}
}

// resume queues the records that the search did not find. Instances that had them skip them by their nonce.
func (o *outbox) resume(afterBreak bool, now time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for nonce, p := range o.searched {
		o.unechoed[nonce] = p
	}
	o.searched = nil
	if afterBreak {
		o.newRecord(now) // gives new fills a position from after the break
	}
	for _, p := range o.unechoed {
		p.resend = 0
	}
	signal(o.wake)
}

func (f *Fleet) flushOutbox() {
	o := &f.outbox
	o.mu.Lock()
	var waiting []*pendingRecord
	for _, p := range o.unechoed {
		if !p.retained && len(p.changes) > 0 {
			waiting = append(waiting, p)
		}
	}
	o.mu.Unlock()
	var waited time.Duration
	for _, p := range waiting {
		if f.isDown() || !f.await(p.echoed, &waited, closeWait) {
			return
		}
	}
}
