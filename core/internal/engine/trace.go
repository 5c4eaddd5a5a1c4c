package engine

import (
	"context"
	"slices"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/reason"
)

// Observe adds a set of hooks.
func (e *Engine) Observe(t cachetrace.Trace) {
	e.closing.Lock()
	defer e.closing.Unlock()
	e.traces.Store(new(append(slices.Clip(e.observers()), t)))
}

func (e *Engine) observers() []cachetrace.Trace {
	if traces := e.traces.Load(); traces != nil {
		return *traces
	}
	return nil
}

// Count records how a caller was answered.
func (e *Engine) Count(ctx context.Context, p *Policy, answer cachetrace.Answer, why reason.Reason) {
	p.Counters.count(answer)
	for _, t := range e.observers() {
		if t.Answered != nil {
			t.Answered(ctx, cachetrace.AnswerInfo{Rule: p.Name, Answer: answer, Reason: why.String()})
		}
	}
}

// CountHit is Count for an entry that Hit has returned, with less cost.
func (e *Engine) CountHit(ctx context.Context, en *Entry) {
	if answer := en.AnswerFrom(cachetrace.Memory); e.traces.Load() == nil {
		en.policy.Counters.count(answer)
	} else {
		e.Count(ctx, en.policy, answer, reason.Reason{})
	}
}

// AnswerFrom is the answer that an entry from the given source counts as.
func (en *Entry) AnswerFrom(source cachetrace.Answer) cachetrace.Answer {
	if en.Null && (source == cachetrace.Memory || source == cachetrace.Redis) {
		return cachetrace.Null
	}
	return source
}

// traceFill returns the context for a fill, and what to call after it, in that order.
func (b *batch) traceFill(ctx context.Context, flights []*flight) (_ context.Context, after []func(error)) {
	for _, t := range b.engine.observers() {
		if t.FillStart == nil || b.policy.Local {
			continue
		}
		info := cachetrace.FillInfo{Rule: b.policy.Name, Background: b.background}
		for _, f := range flights {
			info.Keys = append(info.Keys, f.Label)
		}
		var done func(error)
		if ctx, done = t.FillStart(ctx, info); done != nil {
			after = slices.Insert(after, 0, done)
		}
	}
	return ctx, after
}
