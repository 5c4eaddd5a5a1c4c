package route

// Path is a request's path as its router sees it.
type Path struct {
	Text    string
	Escaped bool // Text still holds its percent escapes
}

// Table maps patterns to values. Reading from the left, a literal beats a parameter
// and a parameter beats the rest of the path. The zero Table is empty.
type Table[T any] struct{ root node[T] }

// Up to this many literals are faster to compare one by one than to hash.
const fewLiterals = 8

type node[T any] struct {
	text        string
	literals    []*node[T]
	byText      map[string]*node[T]
	param, rest *node[T]
	leaves      []leaf[T]
}

type leaf[T any] struct {
	method string
	value  *T
}

// Add stores value, unless a pattern that matches the same requests is there: then it returns that one's value.
func (t *Table[T]) Add(p Pattern, value *T) (conflict *T) {
	n := &t.root
	for _, seg := range p.segments {
		n = n.child(seg)
	}
	for _, l := range n.leaves {
		if l.method == p.Method {
			return l.value
		}
	}
	n.leaves = append(n.leaves, leaf[T]{p.Method, value})
	return nil
}

func (n *node[T]) child(seg segment) *node[T] {
	if seg.kind == literal {
		if n.byText == nil {
			n.byText = map[string]*node[T]{}
		}
		if n.byText[seg.text] == nil {
			n.byText[seg.text] = &node[T]{text: seg.text}
			n.literals = append(n.literals, n.byText[seg.text])
		}
		return n.byText[seg.text]
	}
	slot := &n.param
	if seg.kind == rest {
		slot = &n.rest
	}
	if *slot == nil {
		*slot = &node[T]{}
	}
	return *slot
}

// Match returns the value of the most specific pattern for a request, or nil.
func (t *Table[T]) Match(method string, path Path) *T {
	if path.Text == "" {
		path.Text = "/"
	}
	if path.Text[0] != '/' {
		return nil
	}
	return t.root.match(method, path.Text[1:], path.Escaped)
}

// match recurses only where there is a less specific way to fall back on.
func (n *node[T]) match(method, path string, escaped bool) *T {
	for {
		end := 0
		for end < len(path) && path[end] != '/' {
			end++
		}
		part, param := path[:end], n.param
		if end == 0 {
			param = nil
		}
		var literal *node[T]
		if len(n.literals) > 0 {
			if escaped {
				part = unescape(part)
			}
			literal = n.literal(part)
		}
		if n.rest != nil || literal != nil && param != nil {
			return n.tryEach(method, path[end:], escaped, literal, param)
		}
		if n = literal; n == nil {
			n = param
		}
		switch {
		case n == nil:
			return nil
		case end == len(path):
			return n.value(method)
		}
		path = path[end+1:]
	}
}

func (n *node[T]) tryEach(method, tail string, escaped bool, candidates ...*node[T]) (found *T) {
	for _, next := range candidates {
		if next != nil && tail == "" {
			found = next.value(method)
		} else if next != nil {
			found = next.match(method, tail[1:], escaped)
		}
		if found != nil {
			return found
		}
	}
	if n.rest != nil {
		return n.rest.value(method)
	}
	return nil
}

func (n *node[T]) literal(text string) *node[T] {
	if len(n.literals) > fewLiterals {
		return n.byText[text]
	}
	for _, child := range n.literals {
		if child.text == text {
			return child
		}
	}
	return nil
}

func (n *node[T]) value(method string) (anyMethod *T) {
	for _, l := range n.leaves {
		switch l.method {
		case method:
			return l.value
		case "":
			anyMethod = l.value
		}
	}
	return anyMethod
}
