package hot

import (
	"strconv"
	"testing"
	"time"
)

func TestHotKeysSurviveAFloodAndThenAgeOut(t *testing.T) {
	tracker := New[string](3, time.Minute)
	for i := range 100_000 {
		tracker.Add(0, strconv.Itoa(i), "cold", 1)
		if i%10 == 0 {
			tracker.Add(0, "a", "a", 2)
			tracker.Add(0, "b", "b", 1)
		}
	}
	if top := tracker.Top(time.Minute, 2); top[0].Value != "a" || top[1].Value != "b" || len(tracker.counts) > tracker.capacity {
		t.Errorf("top is %v, of %d keys", top, len(tracker.counts))
	}
	if top := tracker.Top(80*time.Second, 2); len(top) != 0 {
		t.Errorf("after the window, top is %v", top)
	}
}
