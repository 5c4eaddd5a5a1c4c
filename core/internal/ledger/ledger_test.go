package ledger

import (
	"testing"

	"github.com/avalanche/avalanche/core/internal/clock"
)

func stampNow(l *Ledger) *Stamp {
	var s Stamp
	s.Set(l.Now())
	return &s
}

func TestVerdicts(t *testing.T) {
	for kind, want := range map[Kind]Verdict{Remove: Removed, Expire: Expired, Admit: Valid, Break: Suspect} {
		l := New(clock.New())
		before := stampNow(l)
		l.Apply([]Change{{Tag: 1, Kind: kind}})
		after := stampNow(l)
		for range 2 {
			if got := l.Check(before, []Tag{2, 1}); got != want {
				t.Errorf("kind %d: verdict %d, want %d", kind, got, want)
			}
			if got := l.Check(after, []Tag{2, 1}); got != Valid {
				t.Errorf("kind %d: a later fill has verdict %d", kind, got)
			}
		}
	}
}

func TestForgettingKeepsCheckedEntriesAndNeverRevivesOne(t *testing.T) {
	l := New(clock.New())
	kept, unchecked, removed := stampNow(l), stampNow(l), stampNow(l)
	l.Apply([]Change{{Tag: 1, Kind: Remove}})
	for i := range Tag(4 * Generation) {
		l.Apply([]Change{{Tag: 100 + i, Kind: Remove}})
		select {
		case <-l.Full():
			l.Rotate(func() { l.Check(kept, []Tag{2}); l.Check(removed, []Tag{1}) })
		default:
		}
	}
	if l.Check(kept, []Tag{2}) != Valid || l.Check(removed, []Tag{1}) != Removed || l.Check(unchecked, []Tag{1}) != Removed {
		t.Error("wrong verdict after marks were forgotten")
	}
	if n := len(l.recent) + len(l.older); n > 2*Generation {
		t.Errorf("%d marks kept", n)
	}
}

func TestBoundHoldsWithoutAnOwner(t *testing.T) {
	l := New(clock.New())
	for i := range Tag(5 * Generation) {
		l.Apply([]Change{{Tag: i, Kind: Remove}})
	}
	if n := len(l.recent) + len(l.older); n > 3*Generation {
		t.Errorf("%d marks kept", n)
	}
}

func TestSpellingsOfAnID(t *testing.T) {
	const id = "123e4567-e89b-12d3-a456-426614174000"
	for a, b := range map[string]string{"p:007": "p:7", "p:+7": "p:7", "p:00": "p:0", "s:01:p:02": "s:1:p:2", "u:123E4567-E89B-12D3-A456-426614174000": "u:" + id} {
		if Hash(User, a) != Hash(User, b) {
			t.Errorf("%s and %s differ", a, b)
		}
	}
	for a, b := range map[string]string{"p:70": "p:7", "p:107": "p:17", "p:1007": "p:107", "p:-7": "p:7", "p:A": "p:a"} {
		if Hash(User, a) == Hash(User, b) {
			t.Errorf("%s and %s are one tag", a, b)
		}
	}
}
