package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/ulule/limiter/v3"
	limiterredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

type counter struct {
	once  sync.Once
	store limiter.Store
}

// waitedKey carries a request's waiting time through the limiter's store.
type waitedKey struct{}

// Count adds n to a fixed window's counter, which all instances share.
func (f *Fleet) Count(waited *time.Duration, key string, n int64, rate limiter.Rate) (limiter.Context, error) {
	f.counter.once.Do(func() {
		// This can't fail, as batchedScripts loads nothing.
		f.counter.store, _ = limiterredis.NewStoreWithOptions(batchedScripts{f.Client, f}, limiter.StoreOptions{Prefix: f.prefix + "rate"})
	})
	return f.counter.store.Increment(context.WithValue(f.ctx, waitedKey{}, waited), string(f.Key(key))[len(f.prefix):], n, rate)
}

// batchedScripts sends the limiter's scripts through our batcher, and so under our budget.
// A script's text stands in for its SHA, which spares the store its blocking SCRIPT LOAD.
type batchedScripts struct {
	limiterredis.Client
	fleet *Fleet
}

func (batchedScripts) ScriptLoad(_ context.Context, script string) *redis.StringCmd {
	return redis.NewStringResult(script, nil)
}

func (b batchedScripts) EvalSha(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	var reply *redis.Cmd
	waited := ctx.Value(waitedKey{}).(*time.Duration)
	if err := b.fleet.do(waited, func(ctx context.Context, pipe redis.Pipeliner) { reply = pipe.Eval(ctx, script, keys, args...) }); err != nil {
		return redis.NewCmdResult(nil, err)
	}
	return reply
}
