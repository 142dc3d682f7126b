package track

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A refusal stands until the name is ACKed, and counts while the snapshot still has that content.
type refusal struct {
	item *item
	text string
	// named is whether the text names the resource.
	named bool
}

func (s *subscription) refuse(answered items, text string) {
	var changed, removed []string
	for name, sent := range answered {
		switch {
		case sent.matches(s.held.get(name)) && s.unsure[name] == nil:
		case sent.isAbsent():
			removed = append(removed, name)
		default:
			changed = append(changed, name)
		}
	}
	blamed := named(text, changed)
	isNamed := len(blamed) > 0
	for _, suspects := range [][]string{s.refusedAgain(answered, text), changed, removed} {
		if len(blamed) == 0 {
			blamed = suspects
		}
	}
	for name, sent := range answered {
		s.markUnsure(name, sent)
		delete(s.refused, name)
	}
	for _, name := range blamed {
		s.refused[name] = refusal{answered[name], text, isNamed}
	}
	// The others are tried without it. They are fewer each time, so this ends.
	for name := range answered {
		if _, isBlamed := s.refused[name]; !isBlamed && len(blamed) > 0 {
			s.resendInDelta(name)
		}
	}
}

// refusedAgain returns what was refused before in the same words, unless some of that has changed since.
func (s *subscription) refusedAgain(answered items, text string) (again []string) {
	for name, before := range s.refused {
		if sent := answered[name]; sent != nil && before.text == text {
			if !sent.matches(before.item) {
				return nil
			}
			again = append(again, name)
		}
	}
	return again
}

// A mention is how an error names a resource, from no evidence to the strongest.
type mention int

const (
	unmentioned mention = iota
	asWord
	inQuotes
	inList // as Envoy lists its failures: "Error adding/updating cluster(s) a: why, b: why"
)

// Words of Envoy's own sentences, which are no evidence against a resource of that name.
var boilerplate = []string{
	"address", "cluster", "config", "default", "error", "filter", "http", "listener", "name", "route", "routes", "type",
}

// named returns the candidates that the text mentions most plainly.
func named(text string, candidates []string) (found []string) {
	best := asWord
	for _, name := range candidates {
		switch strength := mentionOf(text, name); {
		case strength > best:
			best, found = strength, []string{name}
		case strength == best:
			found = append(found, name)
		}
	}
	return found
}

func mentionOf(text, name string) (best mention) {
	list := strings.Index(text, "(s) ")
	for from := 0; name != ""; {
		at := strings.Index(text[from:], name)
		if at < 0 {
			break
		}
		at += from
		from = at + len(name)
		before, after := text[:at], text[from:]
		startsEntry := strings.HasSuffix(before, "(s) ") || list >= 0 && list < at && strings.HasSuffix(before, ", ")
		switch {
		case startsEntry && strings.HasPrefix(after, ": "):
			return inList
		case isQuote(lastRune(before)) && isQuote(firstRune(after)):
			best = inQuotes
		case !isPartOfName(before, after) && !slices.Contains(boilerplate, name):
			best = max(best, asWord)
		}
	}
	return best
}

// A dot or colon may end a sentence, or join the parts of a longer name.
func isPartOfName(before, after string) bool {
	inName := func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_/|~", r)
	}
	return inName(lastRune(strings.TrimRight(before, ".:"))) || inName(firstRune(strings.TrimLeft(after, ".:")))
}

func isQuote(r rune) bool { return r == '\'' || r == '"' }

func firstRune(text string) rune {
	r, _ := utf8.DecodeRuneInString(text)
	return r
}

func lastRune(text string) rune {
	r, _ := utf8.DecodeLastRuneInString(text)
	return r
}
