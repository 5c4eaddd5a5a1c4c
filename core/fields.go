package core

import (
	"net/http"
	"slices"
	"strings"
)

// A field is one header that the handler changed. With no values, it removed it.
type field struct {
	name   string
	values []string
	adds   bool // to what middleware above has set, instead of replacing it
}

// fields are the headers that were set below the cache.
type fields []field

func diffHeaders(above, now http.Header) fields {
	diff := make(fields, 0, len(now)-min(len(now), len(above))+2)
	for name, values := range now {
		before, had := above[name]
		extends := had && len(values) >= len(before) && slices.Equal(values[:len(before)], before)
		switch {
		case extends && len(values) == len(before):
		case extends:
			diff = append(diff, field{name, slices.Clone(values[len(before):]), true})
		default:
			// What middleware above puts in these lists differs between requests, and must stay.
			diff = append(diff, field{name, slices.Clone(values), name == "Vary" || !had && (name == "Link" || name == "Set-Cookie" || len(values) == 0)})
		}
	}
	for name := range above {
		if _, kept := now[name]; !kept && name != "Vary" {
			diff = append(diff, field{name: name})
		}
	}
	return diff
}

func (fs fields) get(name string) []string {
	for _, f := range fs {
		if f.name == name {
			return f.values
		}
	}
	return nil
}

func (fs fields) has(name string) bool {
	return slices.ContainsFunc(fs, func(f field) bool { return f.name == name })
}

func (fs fields) without(drop func(name string) bool) fields {
	return slices.DeleteFunc(slices.Clone(fs), func(f field) bool { return drop(f.name) })
}

// add appends a value to a header, after any that the handler or middleware above gave it.
func (fs fields) add(name, value string) fields {
	for i, f := range fs {
		if f.name == name {
			fs[i].values = append(slices.Clip(f.values), value)
			return fs
		}
	}
	return append(fs, field{name, []string{value}, true})
}

// withStatus adds our Cache-Status, unless a mount further down has given one.
func (fs fields) withStatus(cacheStatus string) fields {
	if slices.ContainsFunc(fs.get(cacheStatusHeader), func(v string) bool { return strings.Contains(v, "avalanche;") }) {
		return fs
	}
	return fs.add(cacheStatusHeader, cacheStatus)
}

func (fs fields) count() (values int) {
	for _, f := range fs {
		values += len(f.values)
	}
	return values
}

func (fs fields) apply(h http.Header) { fs.applyInto(h, make([]string, 0, fs.count())) }

// applyInto copies the values into room, so that one allocation serves all and whoever
// changes the header later can't reach the stored ones. It returns what is left of room.
func (fs fields) applyInto(h http.Header, room []string) []string {
	for i := range fs {
		f := &fs[i]
		if f.adds {
			if before := h[f.name]; len(before) > 0 {
				h[f.name] = slices.Concat(before, f.values)
				continue
			}
		} else if len(f.values) == 0 {
			delete(h, f.name)
			continue
		}
		room = append(room, f.values...)
		h[f.name], room = room[:len(room):len(room)], room[len(room):]
	}
	return room
}
