package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/reason"
)

// rowOrigin is a loader as the engine's origin, and remembers one key's id.
type rowOrigin[K ID, V any] struct {
	*Loader[K, V]
	id K
}

func (*rowOrigin[K, V]) Mode() engine.Mode { return engine.Detached }

func (o *rowOrigin[K, V]) Fill(run *engine.Run, requests []engine.FillRequest) []engine.Result {
	ids := make([]K, len(requests))
	for i, wanted := range requests {
		ids[i] = wanted.Refresher.(*rowOrigin[K, V]).id
	}
	values, err := o.load(run, slices.Clone(ids))
	refused := run.Declared(engine.QueryFailed) && !run.Declared(engine.DeclaredFailed)
	if refused && err == nil { // its caller may have what the load function made of that
		run.ForbidStore(reason.QueryFailed)
	}
	if err == nil && !refused && run.Declared(engine.QueryFailed) {
		err = fmt.Errorf("avalanche: a query of loader %q failed", o.rule.Name)
	} else if err == nil && run.Declared(engine.DeclaredFailed) {
		err = fmt.Errorf("avalanche: loader %q called Fail", o.rule.Name)
	} else if run.Declared(engine.DeclaredMissing) && len(ids) == 1 {
		values, err = nil, nil
	}
	switch {
	case err != nil && (run.Err() != nil || errors.Is(err, ErrUnavailable)):
		run.Report(guard.Neutral) // a cancellation, or another loader's refusal; a timeout has been reported already
	case err != nil:
		run.Report(guard.Failed)
	case len(values) == 0:
		run.Report(guard.NotFound)
	default:
		run.Report(guard.Succeeded)
	}
	results := make([]engine.Result, len(ids))
	for i, id := range ids {
		if value, exists := values[id]; err != nil {
			results[i].Err = err
		} else {
			results[i] = o.result(value, exists)
		}
	}
	return results
}

func (l *Loader[K, V]) load(ctx context.Context, ids []K) (values map[K]V, err error) {
	defer func() {
		if p := recover(); p != nil { // it has no caller's stack to go up
			err = fmt.Errorf("avalanche: loader %q panicked: %v", l.rule.Name, p)
		}
	}()
	if l.config.Load == nil || len(ids) > 1 {
		values, err = l.config.LoadMany(ctx, ids)
	} else {
		var value V
		value, err = l.config.Load(ctx, ids[0])
		values = map[K]V{ids[0]: value}
	}
	if errors.Is(err, ErrNotFound) && len(ids) == 1 {
		return nil, nil
	}
	return values, err
}

// loaded is a loader's stored value.
type loaded[V any] struct {
	value V
	null  bool
	size  int
	codec Codec[V]
}

// Size is an estimate: a value in memory takes more than its encoding, for pointers and lengths.
func (l *loaded[V]) Size() int { return int(reflect.TypeFor[V]().Size()) + 2*l.size }

func (l *loaded[V]) AppendBinary(b []byte) ([]byte, error) {
	if l.null {
		return b, nil
	}
	data, err := l.codec.Marshal(l.value)
	return append(b, data...), err
}

func (l *Loader[K, V]) result(value V, exists bool) engine.Result {
	if !exists {
		return engine.Result{Value: &loaded[V]{null: true}, Null: true}
	}
	data, err := l.config.Codec.Marshal(value)
	result := engine.Result{Value: &loaded[V]{value: value, size: len(data), codec: l.config.Codec}}
	if errors.Is(err, errCodecPanic) {
		result.Err = err
	} else if err != nil {
		result.Uncacheable.Reason = reason.Of(reason.Unencodable)
		l.rule.live.Record.Advise(result.Uncacheable.Reason, slog.Any("error", err))
	} else if len(data) > int(l.rule.MaxBody) {
		result.Uncacheable.Reason = reason.Of(reason.TooLarge)
	}
	return result
}

func (l *Loader[K, V]) decode(data string, null bool) (engine.Value, error) {
	if null {
		return &loaded[V]{null: true}, nil
	}
	value, err := l.config.Codec.Unmarshal([]byte(data))
	return &loaded[V]{value: value, size: len(data), codec: l.config.Codec}, err
}
