// Package goroutine attaches a value to a goroutine and to those that it starts, for code that passes no context.
//
// It uses the profiler's label set, which the runtime hands down to new goroutines. Only the set's address is read,
// so nothing here depends on its layout. The runtime promises to keep both linked functions: go.dev/issue/67401.
package goroutine

import (
	"context"
	"runtime/pprof"
	"sync"
	"unsafe"
)

//go:linkname getLabels runtime/pprof.runtime_getProfLabel
func getLabels() unsafe.Pointer

//go:linkname setLabels runtime/pprof.runtime_setProfLabel
func setLabels(unsafe.Pointer)

// Local holds a value for each goroutine that has one. The zero Local is ready to use.
type Local[T any] struct {
	shards [16]shard[T]
}

type shard[T any] struct {
	mu       sync.RWMutex
	bindings map[unsafe.Pointer]binding[T]
}

type binding[T any] struct {
	value *T
	outer unsafe.Pointer
}

func (l *Local[T]) shardOf(labels unsafe.Pointer) *shard[T] {
	return &l.shards[uintptr(labels)>>5%uintptr(len(l.shards))]
}

// Bind gives the calling goroutine a value, and the profiler labels that ctx has.
func (l *Local[T]) Bind(ctx context.Context, value *T) {
	outer := getLabels()
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels())) // a copy, with an address of its own
	labels := getLabels()
	s := l.shardOf(labels)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bindings == nil {
		s.bindings = map[unsafe.Pointer]binding[T]{}
	}
	s.bindings[labels] = binding[T]{value, outer}
}

// Value returns nil if the goroutine has no value, or if something else has set its labels since.
func (l *Local[T]) Value() *T {
	labels := getLabels()
	if labels == nil {
		return nil
	}
	s := l.shardOf(labels)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.bindings[labels].value
}

// Unbind undoes Bind, if value is the goroutine's. The goroutines that it has started meanwhile lose the value too.
func (l *Local[T]) Unbind(value *T) {
	labels := getLabels()
	s := l.shardOf(labels)
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.bindings[labels]; b.value == value {
		delete(s.bindings, labels)
		setLabels(b.outer)
	}
}

// DeleteFunc forgets the values that Unbind has not reached, and that ended reports.
func (l *Local[T]) DeleteFunc(ended func(*T) bool) {
	for i := range l.shards {
		s := &l.shards[i]
		s.mu.Lock()
		for labels, b := range s.bindings {
			if ended(b.value) {
				delete(s.bindings, labels)
			}
		}
		s.mu.Unlock()
	}
}
