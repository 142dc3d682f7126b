package link

import (
	"regexp"
	"strings"
)

// The fields that hold the text of whatever Envoy marks as sensitive. The server's src/model/text/redact.rs has the same.
const (
	secretFields = `inline_?string|inline_?bytes|string_value|backend_?token|secret_?access_?key|session_?token`
	quotedValue  = `"?): ?"(?s:[^"\\]|\\.)*"?`
	redacted     = "[redacted]"
)

var (
	secretInProse = regexp.MustCompile(`(\b(?i:` + secretFields + `)` + quotedValue)
	secretInDump  = regexp.MustCompile(`(\b(?i:` + secretFields + `|key|value|client)` + quotedValue)
	privateKey    = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)`)
)

// Redact takes secrets out of a proxy's error, which may be a dump of a resource. It has to come before any cut,
// since half of a secret can no longer be recognised.
func Redact(text string) string {
	fields := secretInProse
	if strings.Contains(text, "{") {
		fields = secretInDump
	}
	return privateKey.ReplaceAllLiteralString(fields.ReplaceAllString(text, `$1: "`+redacted+`"`), redacted)
}

// Clip returns a valid UTF-8 copy of at most that many bytes. Protobuf refuses any other string.
func Clip(text string, bytes int) string {
	const mark = "…"
	text = strings.ToValidUTF8(text, "?")
	if len(text) <= bytes {
		return text
	}
	return strings.ToValidUTF8(text[:bytes-len(mark)], "") + mark
}

// ClipMiddle is like Clip, but keeps both ends. An error starts with what failed, and ends with why.
func ClipMiddle(text string, bytes int) string {
	const gap = " … "
	text = strings.ToValidUTF8(text, "?")
	if len(text) <= bytes {
		return text
	}
	room := bytes - len(gap)
	return strings.ToValidUTF8(text[:room*2/5], "") + gap + strings.ToValidUTF8(text[len(text)-room*3/5:], "")
}
