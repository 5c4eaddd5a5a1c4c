package fleet

import (
	"context"
	"strconv"
	"time"
)

// ChunkSize keeps each command of a large transfer short, so that others get their turn.
const ChunkSize = 256 << 10

func (k Key) chunk(i int) string { return string(k) + ":" + strconv.Itoa(i) }

// PutChunk stores one piece of a value that is too large for the batcher.
func (f *Fleet) PutChunk(key Key, i int, data []byte, life time.Duration) error {
	value := string(data) // the call may outlive our wait for it
	_, err := within(f, 4*f.patience(), func(ctx context.Context) (string, error) {
		return f.Client.Set(ctx, key.chunk(i), value, life).Result()
	})
	return err
}

// GetChunk reads what PutChunk stored.
func (f *Fleet) GetChunk(key Key, i int) ([]byte, error) {
	return within(f, 4*f.patience(), func(ctx context.Context) ([]byte, error) {
		return f.Client.Get(ctx, key.chunk(i)).Bytes()
	})
}
