package pipeline

import (
	"net/url"
	pathpkg "path"
	"slices"
	"strings"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/filter"
	"github.com/avalanche/avalanche/core/internal/header"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/route"
)

// spec describes the request's key to the engine, unless the request turns out to be one for a bypass.
func (x *Exchange) spec() (*engine.Spec, reason.Reason) {
	rule := x.rule
	if strings.Contains(header.First(x.r.Header["Accept"]), "text/event-stream") {
		return nil, reason.Of(reason.Stream)
	}
	path, _ := reqkey.ReceivedURL(x.r)
	spec := &engine.Spec{Policy: rule.Policy, Key: x.key, Label: strings.Clone(path),
		Route: strings.Clone(x.routeName().lane())}
	var why reason.Reason
	if spec.Tags, why = x.appendRuleTags(x.urlTags()); why.Given() {
		return nil, why
	}
	if rule.FilterTag != nil {
		texts, why := x.expand(rule.FilterTag)
		if why.Given() {
			return nil, why
		}
		spec.FilterID = FilterID(texts)
		spec.Tags = append(spec.Tags, spec.FilterID.Tags...)
	}
	return spec, reason.Reason{}
}

func (x *Exchange) urlTags() []ledger.Tag {
	path, query := reqkey.ReceivedURL(x.r)
	if x.rule.Guests.Query != nil {
		query = anyQuery
	}
	tags := appendPathTags(make([]ledger.Tag, 0, 6+len(x.rule.Tags)), path)
	if query != "" {
		tags = appendQueryTags(tags, path, query)
	}
	return tags
}

func (x *Exchange) appendRuleTags(tags []ledger.Tag) ([]ledger.Tag, reason.Reason) {
	tags = append(tags, ledger.Everything, x.rule.NameTag)
	for _, t := range x.rule.Tags {
		texts, why := x.expand(t)
		if why.Given() {
			return nil, why
		}
		tags = append(tags, UserTags(texts)...)
	}
	return tags, reason.Reason{}
}

// UserTags are the tags for texts that users wrote.
func UserTags(texts []string) []ledger.Tag {
	tags := make([]ledger.Tag, 0, len(texts))
	for _, text := range texts {
		tags = ledger.AppendSpellings(tags, ledger.User, text)
	}
	return tags
}

// FilterID takes the spellings of a tag "name:id".
func FilterID(spellings []string) filter.ID {
	id := filter.ID{Tags: UserTags(spellings)}
	for _, tag := range spellings {
		_, text, _ := strings.Cut(tag, ":")
		id.Texts = append(id.Texts, text)
	}
	return id
}

// anyQuery tags the entries of a rule that ignores some parameters: whoever invalidates a URL can't know which.
const anyQuery = "*"

func decodedPath(escaped string) string {
	if path, err := url.PathUnescape(escaped); err == nil {
		return path
	}
	return escaped
}

func appendPathTags(tags []ledger.Tag, path string) []ledger.Tag {
	return ledger.AppendSpellings(tags, ledger.URL, pathpkg.Clean(decodedPath(path)))
}

// missingTags are those that the paths' entries have if they say "not found".
func missingTags(paths ...string) (tags []ledger.Tag) {
	for _, path := range paths {
		tags = ledger.AppendSpellings(tags, ledger.URL, "missing "+pathpkg.Clean(decodedPath(path)))
	}
	return tags
}

func appendQueryTags(tags []ledger.Tag, path, query string) []ledger.Tag {
	values, _ := url.ParseQuery(new(reqkey.Keying).KeyedQuery(query))
	return ledger.AppendSpellings(tags, ledger.URL, decodedPath(path)+"?"+values.Encode())
}

// param is a path parameter as the router has it. One that sits below us has it only after the handler has run.
func (x *Exchange) param(name string) string {
	if given := x.frame.Param(name); given != "" || x.handled == nil {
		return given
	}
	return x.handled.PathValue(name)
}

// routedDifferently reports whether a router below us read a parameter otherwise, as chi does for /products/1.json.
func (x *Exchange) routedDifferently() bool {
	return slices.ContainsFunc(x.rule.Pattern.Params(), func(name string) bool {
		ours, _ := x.rule.Pattern.Value(name, x.path)
		return x.frame.Param(name) == "" && x.param(name) != "" && x.param(name) != ours
	})
}

// expand fills in a tag's parameters as the framework gives them to the handler. Routers differ
// in what they unescape, and a handler may do it itself, so the other spellings follow.
func (x *Exchange) expand(t route.Template) (spellings []string, why reason.Reason) {
	inRoute := x.rule.Pattern.Params()
	for spelling := range 3 {
		text, ok := t.Expand(func(name string) (string, bool) {
			given := x.param(name)
			values := [3]string{given, decodedPath(given), given}
			if slices.Contains(inRoute, name) {
				values[1], values[2] = x.rule.Pattern.Value(name, x.path)
				if given == "" {
					values[0] = values[1]
				}
			} else if given == "" {
				why = reason.Named(reason.UnknownParameter, name)
			}
			return values[spelling], !why.Given()
		})
		if !ok {
			return nil, why
		}
		if !slices.Contains(spellings, text) {
			spellings = append(spellings, text)
		}
	}
	return spellings, reason.Reason{}
}

// TagChanges are the changes for users' tags.
func TagChanges(kind ledger.Kind, texts []string) []ledger.Change {
	changes := make([]ledger.Change, 0, len(texts))
	var room [2]ledger.Tag
	for _, text := range texts {
		for _, tag := range ledger.AppendSpellings(room[:0], ledger.User, text) {
			changes = append(changes, ledger.Change{Kind: kind, Tag: tag, Family: ledger.FamilyOf(text)})
			text = ledger.Fold(text) // which the second tag is of
		}
	}
	return changes
}

// Removals are the changes that remove tags.
func Removals(tags []ledger.Tag) []ledger.Change {
	changes := make([]ledger.Change, len(tags))
	for i, tag := range tags {
		changes[i] = ledger.Change{Kind: ledger.Remove, Tag: tag}
	}
	return changes
}

// URLTags are the tags of a URL's entries or, if it has no query, those of its path's.
func URLTags(u *url.URL) []ledger.Tag {
	path := u.EscapedPath()
	if new(reqkey.Keying).KeyedQuery(u.RawQuery) == "" {
		return appendPathTags(nil, path)
	}
	return appendQueryTags(appendQueryTags(nil, path, u.RawQuery), path, anyQuery)
}
