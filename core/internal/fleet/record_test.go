package fleet

import (
	"encoding/hex"
	"slices"
	"testing"

	"github.com/avalanche/avalanche/core/internal/ledger"
)

// storedRecord is format 1, for Invalidate("product:42"). Users' Redis servers hold it, so it must always read.
const storedRecord = "0000000000000005" + "0000000000000007" + "01" + "01" + "0df4d6bc" + "954b834dc4380150"

func TestTheStoredRecordFormat(t *testing.T) {
	data, _ := hex.DecodeString(storedRecord)
	want := []ledger.Change{{Kind: ledger.Remove, Family: ledger.FamilyOf("product:42"), Tag: ledger.Hash(ledger.User, "product:42")}}
	if r := decodeRecord("12-0", string(data)); r.Position != (Position{12, 7}) || r.before != 5 || !slices.Equal(r.changes, want) {
		t.Errorf("read %+v", r)
	}
	if got := hex.EncodeToString([]byte(encodeRecord(7, want))); got != storedRecord[16:] {
		t.Errorf("wrote %s", got)
	}
}

func FuzzStoredRecord(f *testing.F) {
	seed, _ := hex.DecodeString(storedRecord)
	for cut := range len(seed) + 1 {
		f.Add(string(seed[:cut]))
	}
	f.Fuzz(func(t *testing.T, value string) {
		r := decodeRecord("1-0", value)
		if !slices.Equal(r.changes, []ledger.Change{{Kind: ledger.Break}}) && encodeRecord(r.Nonce, r.changes) != value[8:] {
			t.Fatalf("%x is neither a break nor read whole", value)
		}
	})
}
