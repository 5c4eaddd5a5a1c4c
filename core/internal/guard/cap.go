package guard

import (
	"container/list"
	"context"
	"math"
	"sync"
	"time"

	"github.com/avalanche/avalanche/core/internal/clock"
)

// Until the origin is known to be full, a queue only means that the cap has yet to grow, so it is patient.
const (
	patientWait, patientQueue = 10 * time.Second, 16384
	shortWait, shortQueue     = 2 * time.Second, 4096
	backgroundWait            = time.Second
	// In a queue that has stood this long the newest go first, as their clients are still there.
	standingQueue = 250 * time.Millisecond
	tuneEvery     = 5 * time.Millisecond
)

var errOverloaded = &Refusal{"overloaded", time.Second}

// Cap limits the calls that run at once against one origin.
type Cap struct {
	clock clock.Clock

	mu         sync.Mutex
	tuner      *tuner // nil when the limit is fixed
	fixed      int
	running    int
	waiting    int                // in all lanes
	busy       map[*Lane]struct{} // lanes with waiters
	background list.List
	turn       float64 // of the lane served last
	ticking    bool
}

// NewCap makes a cap with a fixed limit, or one that tunes itself if limit is 0.
func NewCap(c clock.Clock, limit int) *Cap {
	cp := &Cap{clock: c, fixed: limit, busy: map[*Lane]struct{}{}}
	if limit == 0 {
		cp.tuner = newTuner()
	}
	return cp
}

// Lane is one rule's queue. Lanes take turns, so a flood in one does not starve another.
type Lane struct {
	cap    *Cap
	stride float64
	turn   float64
	queue  list.List
}

// Lane adds a queue. Each step of priority gives it eight times as many turns.
func (c *Cap) Lane(priority int) *Lane {
	return &Lane{cap: c, stride: math.Pow(8, -float64(priority))}
}

// Load is the limit of the lane's cap, and the calls running under it and waiting for it.
func (l *Lane) Load() (limit, running, waiting int) {
	if l == nil {
		return 0, 0, 0
	}
	l.cap.mu.Lock()
	defer l.cap.mu.Unlock()
	return l.cap.limit(), l.cap.running, l.cap.waiting
}

type slot struct {
	cap  *Cap
	call call
}

type waiter struct {
	since   time.Duration
	gone    <-chan struct{}
	lane    *Lane // nil for background work
	place   *list.Element
	granted chan *slot // nil is sent when the waiter is shed
}

func (c *Cap) limit() int {
	if c.tuner == nil {
		return c.fixed
	}
	return c.tuner.limit
}

func (c *Cap) full() bool { return c.tuner == nil || c.tuner.full() }

// roomForBackground keeps a quarter of the slots for foreground calls.
func (c *Cap) roomForBackground() bool {
	return c.waiting == 0 && c.running < max(1, c.limit()*3/4)
}

func (l *Lane) acquire(ctx context.Context, ask Ask) (*slot, error) {
	c := l.cap
	c.mu.Lock()
	if ask.Background && c.roomForBackground() || !ask.Background && c.waiting == 0 && c.running < c.limit() {
		defer c.mu.Unlock()
		return c.admit(0, ask.Gone), nil
	}
	w, patience := c.enqueue(l, ask)
	c.mu.Unlock()

	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	var err error
	select {
	case s := <-w.granted:
		if s == nil {
			return nil, errOverloaded
		}
		return s, nil
	case <-ask.Vouched:
	case <-ask.Wanted:
		c.withdraw(w)
		return l.acquire(ctx, Ask{Vouched: ask.Vouched, Gone: ask.Gone})
	case <-timeout.C:
		err = errOverloaded
	case <-ctx.Done():
		err = ctx.Err()
	}
	c.withdraw(w)
	return nil, err
}

// withdraw takes a waiter out of its queue, and gives back any slot that it was granted meanwhile.
func (c *Cap) withdraw(w *waiter) {
	c.mu.Lock()
	left := c.dequeue(w)
	c.mu.Unlock()
	if !left {
		if s := <-w.granted; s != nil {
			s.release(Neutral)
		}
	}
}

func (c *Cap) enqueue(l *Lane, ask Ask) (*waiter, time.Duration) {
	w := &waiter{since: c.clock.Now(), gone: ask.Gone, granted: make(chan *slot, 1)}
	if c.tuner != nil && !c.ticking {
		c.ticking = true
		time.AfterFunc(tuneEvery, c.tick)
	}
	if ask.Background {
		w.place = c.background.PushBack(w)
		return w, backgroundWait
	}
	if l.queue.Len() == 0 {
		l.turn = max(l.turn, c.turn)
		c.busy[l] = struct{}{}
	}
	w.lane, w.place = l, l.queue.PushBack(w)
	c.waiting++

	patience, room := patientWait, patientQueue
	if c.full() {
		patience, room = shortWait, shortQueue
	}
	if c.waiting > room {
		slowest := c.pickLane(func(l *Lane) float64 { return -float64(l.queue.Len()) * l.stride })
		c.grant(slowest.queue.Front(), nil)
	}
	return w, patience
}

func (c *Cap) dequeue(w *waiter) bool {
	switch {
	case w.place == nil:
		return false
	case w.lane == nil:
		c.background.Remove(w.place)
	default:
		w.lane.queue.Remove(w.place)
		c.waiting--
		if w.lane.queue.Len() == 0 {
			delete(c.busy, w.lane)
		}
	}
	w.place = nil
	return true
}

func (c *Cap) grant(place *list.Element, s *slot) {
	w := place.Value.(*waiter)
	c.dequeue(w)
	w.granted <- s
}

func (c *Cap) pickLane(rank func(*Lane) float64) (lowest *Lane) {
	for l := range c.busy {
		if lowest == nil || rank(l) < rank(lowest) {
			lowest = l
		}
	}
	return lowest
}

func (c *Cap) admit(waited time.Duration, gone <-chan struct{}) *slot {
	c.running++
	s := &slot{cap: c}
	if c.tuner != nil {
		s.call = call{start: c.clock.Now(), waited: waited, gone: gone}
		c.tuner.admit(&s.call, c.running, c.queued())
	}
	return s
}

func (c *Cap) admitWaiter(place *list.Element, now time.Duration) {
	w := place.Value.(*waiter)
	c.grant(place, c.admit(now-w.since, w.gone))
}

func (c *Cap) queued() bool { return c.waiting > 0 || c.background.Len() > 0 }

func (s *slot) release(outcome Outcome) {
	c := s.cap
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running--
	if c.tuner != nil {
		c.tuner.finish(&s.call, c.clock.Now(), outcome)
	}
	c.dispatch()
}

// tick lets the tuner work while callers wait, even if no call ends.
func (c *Cap) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dispatch()
	if c.ticking = c.queued(); c.ticking {
		time.AfterFunc(tuneEvery, c.tick)
	}
}

func (c *Cap) dispatch() {
	now := c.clock.Now()
	if c.tuner != nil {
		c.tuner.review(now, c.queued())
	}
	for c.waiting > 0 && c.running < c.limit() {
		l := c.pickLane(func(l *Lane) float64 { return l.turn + l.stride })
		c.turn, l.turn = l.turn, l.turn+l.stride
		next := l.queue.Front()
		if (c.tuner == nil || c.tuner.strained()) && now-next.Value.(*waiter).since > standingQueue {
			next = l.queue.Back()
		}
		c.admitWaiter(next, now)
	}
	for c.background.Len() > 0 && c.roomForBackground() {
		c.admitWaiter(c.background.Front(), now)
	}
}
