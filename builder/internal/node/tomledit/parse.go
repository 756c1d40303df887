package tomledit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

const utf8BOM = "\xef\xbb\xbf"

// Parse reads a file of TOML 1.1, which may have quirks. Its error is a *SyntaxError.
func Parse(data []byte) (*Document, error) {
	first := Position{Line: 1, Column: 1}
	if isWide(data) {
		return nil, &SyntaxError{first, "the file is in UTF-16 or UTF-32: save it as UTF-8"}
	}
	d := &Document{Root: &Value{form: headed, Line: 1}}
	if rest, ok := bytes.CutPrefix(data, []byte(utf8BOM)); ok {
		d.bom, data = utf8BOM, rest
		d.Quirks = append(d.Quirks, Quirk{ByteOrderMark, first})
	}
	d.src = string(data)
	b := builder{doc: d, text: bytes.Clone(data)}
	b.maskInvalidUTF8()
	if err := validate(b.text); err != nil {
		return nil, err
	}
	b.build()
	return d, nil
}

// ParseValue reads a value that stands alone, such as a Value's Source.
func ParseValue(source string) (*Value, error) {
	d, err := Parse([]byte("v = " + source))
	if err != nil {
		return nil, err
	}
	v := d.Root.Get("v")
	if v.Source != source {
		return nil, errors.New("more than one TOML value")
	}
	return v, nil
}

func isWide(data []byte) bool {
	return len(data) >= 4 && (data[0] == 0) != (data[1] == 0) && (data[2] == 0 || data[3] == 0) ||
		bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) ||
		bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff"))
}

// validate runs the decoder, because the parser alone lets a key be defined twice.
func validate(text []byte) error {
	var all map[string]any
	err := toml.Unmarshal(text, &all)
	if err == nil {
		return nil
	}
	reason, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "toml: "), ": strconv.") // which would quote the value
	bad := &SyntaxError{Position{Line: 1, Column: 1}, reason}
	if decode, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := decode.Position()
		offset := 0
		for range line - 1 {
			offset += bytes.IndexByte(text[offset:], '\n') + 1
		}
		offset = max(0, min(offset+column-1, len(text)))
		bad.Position, bad.Reason = position(text, offset), cmp.Or(strayCharacter(text[offset:]), reason)
	}
	return bad
}

// strayCharacter explains an error at a character that editors and web pages slip in. The decoder would name only its first byte.
func strayCharacter(rest []byte) string {
	switch r, _ := utf8.DecodeRune(rest); {
	case r == '\r' && !bytes.HasPrefix(rest, []byte("\r\n")):
		return "a carriage return with no line feed: save the file with LF or CRLF line breaks"
	case r < utf8.RuneSelf || r == utf8.RuneError:
		return ""
	case unicode.IsSpace(r) || !unicode.IsGraphic(r):
		return fmt.Sprintf("the invisible character %U: delete it, or type a plain space", r)
	default:
		return fmt.Sprintf("%#U may stand only in a comment or between straight quotes", r)
	}
}

// builder turns valid TOML into a Document's tree.
type builder struct {
	doc    *Document
	text   []byte // doc.src as the parser gets it; offsets are the same
	breaks []int  // the offset of each line feed
}

func (b *builder) maskInvalidUTF8() {
	for i := 0; i < len(b.text); {
		r, size := utf8.DecodeRune(b.text[i:])
		if r == utf8.RuneError && size == 1 {
			b.note(NotUTF8, i)
			b.text[i] = '?'
		}
		i += size
	}
}

// note records the first use of a quirk.
func (b *builder) note(kind QuirkKind, offset int) {
	if !slices.ContainsFunc(b.doc.Quirks, func(q Quirk) bool { return q.Kind == kind }) {
		b.doc.Quirks = append(b.doc.Quirks, Quirk{kind, position(b.text, offset)})
	}
}

func (b *builder) line(offset int) int {
	n, _ := slices.BinarySearch(b.breaks, offset)
	return n + 1
}

func (b *builder) build() {
	for i, c := range b.text {
		if c == '\n' {
			b.breaks = append(b.breaks, i)
		}
	}
	var p unstable.Parser
	p.Reset(b.text)
	table := b.doc.Root
	for p.NextExpression() {
		if n := p.Expression(); n.Kind == unstable.KeyValue {
			b.entry(table, n)
		} else {
			table = b.header(n)
		}
	}
}

func rawSpan(n *unstable.Node) span {
	return span{int(n.Raw.Offset), int(n.Raw.Offset + n.Raw.Length)}
}

func (b *builder) key(n *unstable.Node) (parts []string, at span) {
	for it := n.Key(); it.Next(); {
		part := rawSpan(it.Node())
		if parts == nil {
			at.start = part.start
		}
		at.end = part.end
		parts = append(parts, string(it.Node().Data))
		b.checkEscapes(part)
	}
	return parts, at
}

func (v *Value) put(key string, child *Value) {
	if v.fields == nil {
		v.fields = map[string]*Value{}
	}
	v.Keys, v.fields[key] = append(v.Keys, key), child
}

// descend returns the table that key names within v, making it if it is new.
func (v *Value) descend(key string, line int) *Value {
	child := v.Get(key)
	if child == nil {
		child = &Value{Line: line, depth: v.depth + 1}
		v.put(key, child)
	}
	if len(child.Items) > 0 {
		return child.Items[len(child.Items)-1]
	}
	return child
}

func (b *builder) header(n *unstable.Node) *Value {
	key, at := b.key(n)
	line, parent, last := b.line(at.start), b.doc.Root, key[len(key)-1]
	for _, part := range key[:len(key)-1] {
		parent = parent.descend(part, line)
	}
	table := parent.descend(last, line)
	if n.Kind == unstable.ArrayTable {
		array := parent.Get(last)
		table = &Value{Line: line, depth: len(key)}
		array.Kind, array.Items = Array, append(array.Items, table)
	}
	src := b.doc.src
	table.form = headed
	table.at = span{strings.LastIndexByte(src[:at.start], '['), skipBlanks(src, at.end) + 1}
	return table
}

func (b *builder) entry(owner *Value, n *unstable.Node) {
	key, at := b.key(n)
	whole := rawSpan(n)
	owner.entries = append(owner.entries, whole)
	table := owner
	for _, part := range key[:len(key)-1] {
		table = table.descend(part, b.line(at.start))
		table.form, table.owner, table.entries = dotted, owner, append(table.entries, whole)
	}
	equals := skipBlanks(b.doc.src, at.end)
	v := b.value(n.Value(), span{skipBlanks(b.doc.src, equals+1), whole.end}, table.depth+1)
	v.entry, v.owner = whole, owner
	table.put(key[len(key)-1], v)
}

func (b *builder) value(n *unstable.Node, at span, depth int) *Value {
	v := &Value{Kind: Other, Source: b.doc.src[at.start:at.end], Line: b.line(at.start), at: at, depth: depth}
	switch n.Kind {
	case unstable.Array:
		v.Kind = Array
		for it := n.Children(); it.Next(); {
			item := it.Node()
			where := rawSpan(item)
			if item.Kind == unstable.Array || item.Kind == unstable.InlineTable {
				where = span{at.start, at.start} // the parser does not tell where these end
			}
			v.Items = append(v.Items, b.value(item, where, depth))
		}
		return v
	case unstable.InlineTable:
		v.Kind, v.form = Table, inline
		gap := rawSpan(n).end
		for it := n.Children(); it.Next(); {
			b.checkInlineGap(gap)
			b.entry(v, it.Node())
			gap = rawSpan(it.Node()).end
		}
		b.checkInlineGap(gap)
		return v
	case unstable.String:
		v.Kind = String
		b.checkEscapes(at)
	case unstable.Integer:
		v.Kind = Integer
	case unstable.Bool:
		v.Kind = Bool
	}
	v.Text = string(n.Data)
	return v
}

// checkInlineGap looks at what follows an inline table's opening brace or one of its entries.
func (b *builder) checkInlineGap(start int) {
	src := b.doc.src
	end := skipTrivia(src, start)
	if comma := end; src[comma] == ',' {
		if end = skipTrivia(src, comma+1); src[end] == '}' {
			b.note(InlineTrailingComma, comma)
		}
	}
	if strings.Contains(src[start:end], "\n") {
		b.note(InlineLineBreak, lineEnd(src, start))
	}
}

func (b *builder) checkEscapes(at span) {
	if b.text[at.start] != '"' {
		return
	}
	for i := at.start; i < at.end-1; i++ {
		if b.text[i] == '\\' {
			if i++; b.text[i] == 'e' || b.text[i] == 'x' {
				b.note(ShortEscape, i-1)
			}
		}
	}
}
