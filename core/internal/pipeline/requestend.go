package pipeline

import (
	"context"
	"net/http"
	"reflect"

	"github.com/avalanche/avalanche/core/adapter"
)

// requestOf returns a context that ends with the request that ctx belongs to, or nil outside a request.
//
// ctx itself will not do. Timeout middleware ends it before middleware further up has committed, and one from
// WithoutCancel never ends. So this looks among its ancestors for the one that the server made:
//
//	HTTP/1:     local address ← cancel (the connection) ← cancel (the request) ← the app's
//	HTTP/2, 3:  local address ← more values ← cancel (the request) ← the app's
func requestOf(ctx context.Context) context.Context {
	ctx = adapter.RequestContext(ctx)
	if ctx.Value(http.ServerContextKey) == nil && ctx.Value(http.LocalAddrContextKey) == nil {
		return nil
	}
	var outermost, second, last reflect.Value // the cancellable ones so far, and the latest of any kind
	for at := reflect.ValueOf(ctx); at.IsValid(); last, at = at, parentOf(at) {
		if at.Type() == cancelType {
			outermost, second = at, outermost
		}
		if !holdsLocalAddress(at) || !outermost.IsValid() {
			continue
		}
		if last.Type() == cancelType && second.IsValid() {
			outermost = second
		}
		return reflect.NewAt(cancelType.Elem(), outermost.UnsafePointer()).Interface().(context.Context)
	}
	if ctx.Done() == nil {
		return nil
	}
	return ctx
}

var (
	valueType  = reflect.TypeOf(context.WithValue(context.Background(), http.ServerContextKey, nil))
	cancelType = func() reflect.Type {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		return reflect.TypeOf(ctx)
	}()
)

func holdsLocalAddress(ctx reflect.Value) bool {
	if ctx.Type() != valueType {
		return false
	}
	key := ctx.Elem().FieldByName("key")
	return key.IsValid() && key.Equal(reflect.ValueOf(http.LocalAddrContextKey))
}

// parentOf returns the first context among a context's fields, or the zero Value.
func parentOf(ctx reflect.Value) reflect.Value {
	if ctx = reflect.Indirect(ctx); ctx.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	for i := range ctx.NumField() {
		switch field := ctx.Field(i); {
		case field.Type() == reflect.TypeFor[context.Context]():
			return field.Elem()
		case field.Type() == cancelType.Elem(): // a context with a deadline embeds it
			return parentOf(field)
		}
	}
	return reflect.Value{}
}
