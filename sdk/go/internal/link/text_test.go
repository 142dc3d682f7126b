package link

import (
	"strings"
	"testing"
	"unicode/utf8"

	"rollcall.dev/sdk/go/internal/track"
)

func TestALongRejectionKeepsItsCause(t *testing.T) {
	text := problems([]track.Rejection{{Text: "what " + strings.Repeat("é", 3000) + " why"}})[0].Error
	if len(text) > maxText || !utf8.ValidString(text) || !strings.HasPrefix(text, "what") || !strings.HasSuffix(text, "why") {
		t.Errorf("got %q", text)
	}
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		`name: "web" private_key { inline_string: "a\"b" } why`:           `name: "web" private_key { inline_string: "[redacted]" } why`,
		`{"inlineBytes":"cut off`:                                         `{"inlineBytes": "[redacted]"`,
		`credentials { key: "a" }`:                                        `credentials { key: "[redacted]" }`,
		"a -----BEGIN PRIVATE KEY-----\nb\n-----END PRIVATE KEY----- why": "a [redacted] why",
		`invalid value: "fast"`:                                           `invalid value: "fast"`,
	} {
		if got := Redact(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
