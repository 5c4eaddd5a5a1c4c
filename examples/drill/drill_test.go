package main

import (
	"os"
	"strings"
	"testing"
	"time"
)

func TestAnIncidentIsMeasuredAndDrawn(t *testing.T) {
	flood := incidents[2]
	flood.warm, flood.perSecond, flood.length = 20, 200, 4*time.Second
	original := flood.path
	flood.path = func(at time.Duration, i int) string {
		if at > strikeAt && i%5 != 0 {
			return original(at, i)
		}
		return anyOf(20)(at, i)
	}
	o, err := flood.both()
	if err != nil {
		t.Fatal(err)
	}
	if o.Plain.Peak < 100 || 5*o.Avalanche.Peak > o.Plain.Peak || o.Avalanche.Errors > 0 {
		t.Errorf("plain %+v, avalanche %+v", o.Plain, o.Avalanche)
	}
	page, err := writeReport(t.TempDir(), []outcome{o})
	if text, _ := os.ReadFile(page); err != nil || strings.Count(string(text), "<polyline") != 6 || strings.Contains(string(text), "NaN") {
		t.Errorf("%v, in:\n%s", err, text)
	}
}
