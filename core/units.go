package core

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Bytes is a size. In a file it is a number, or one with a unit: "512KiB", "100MB".
type Bytes int64

var (
	bytesText = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?$`)
	rateText  = regexp.MustCompile(`(?i)^(\d+) ?/ ?([\d.]*)(ms|s|m|h)(?:ec|econd|in|inute|our)?$`)
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(text []byte) error {
	m := bytesText.FindStringSubmatch(string(text))
	if m == nil {
		return fmt.Errorf("%q is not a size: write it like 512KiB or 100MB", text)
	}
	size, _ := strconv.ParseFloat(m[1], 64)
	if base := 1000.0; m[2] != "" {
		if m[3] != "" {
			base = 1024
		}
		size *= math.Pow(base, float64(1+strings.Index("kmg", strings.ToLower(m[2]))))
	}
	*b = Bytes(min(size, 1<<60))
	return nil
}

// Rate is a number of events in a period. In a file it is written "1000/s" or "30/5m".
type Rate struct {
	Limit int
	// Per is the period. Zero means a second.
	Per time.Duration
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rate) UnmarshalText(text []byte) error {
	if m := rateText.FindStringSubmatch(string(text)); m != nil {
		if m[2] == "" {
			m[2] = "1"
		}
		limit, limitErr := strconv.Atoi(m[1])
		per, perErr := time.ParseDuration(m[2] + strings.ToLower(m[3]))
		if limitErr == nil && perErr == nil && limit > 0 && per > 0 {
			*r = Rate{limit, per}
			return nil
		}
	}
	return fmt.Errorf("%q is not a rate: write it like 1000/s or 30/5m", text)
}

func (r Rate) period() time.Duration {
	if r.Per == 0 {
		return time.Second
	}
	return r.Per
}

func (r Rate) valid() bool {
	return r.Limit > 0 && r.period() >= time.Millisecond || r == Rate{}
}
