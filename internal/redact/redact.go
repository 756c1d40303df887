// Package redact makes text safe to show. Every message and result of the CLI and the plugin passes through it.
//
// People paste secrets into the wrong setting, and errors quote what was typed. So secrets are recognised by their form.
// Files and registries supply text too, so control characters are escaped before a terminal can obey them.
package redact

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"
)

const mask = "***"

// Message hides secrets in an error or a log message, and escapes all control characters except line breaks and tabs.
func Message(text string) string {
	return Controls(hideLikelySecrets(Secrets(text)))
}

// Line is [Message] for text that must stay on one line.
func Line(text string) string {
	return spacing.Replace(Message(text))
}

// Value is [Line] for one value of a result. It hides only what is certainly a secret, because a result is data.
func Value(text string) string {
	return spacing.Replace(Controls(Secrets(text)))
}

// Error returns err with its text passed through [Message]. It returns nil for nil.
func Error(err error) error {
	if err == nil {
		return nil
	}
	return redactedError{err}
}

type redactedError struct{ cause error }

func (e redactedError) Error() string { return Message(e.cause.Error()) }
func (e redactedError) Unwrap() error { return e.cause }

var spacing = strings.NewReplacer("\n", `\n`, "\t", `\t`)

// Controls escapes all control characters except line breaks and tabs. The escapes are valid inside a JSON string.
func Controls(text string) string {
	text = strings.ToValidUTF8(text, "\ufffd")
	if !strings.ContainsFunc(text, isControl) {
		return text
	}
	var escaped strings.Builder
	for _, r := range text {
		if isControl(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

func isControl(r rune) bool {
	return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

var (
	// privateKey also matches a key whose end was cut off by the message that quotes it.
	privateKey = regexp.MustCompile(`(?is)-----BEGIN [A-Z ]*PRIVATE KEY-----(.*?-----END [A-Z ]*PRIVATE KEY-----|[^"]*)`)
	// quotedOrWord splits a message into the values that it shows. A quoted value may hold spaces.
	quotedOrWord = regexp.MustCompile(`"(\\.|[^"\\\n])*"|[^\s"]+`)
	// withPassword matches "USER:PASSWORD@". A slash after the colon, or after a port, makes it a path or a URL instead.
	withPassword = regexp.MustCompile(`[^\s"'/:=\[(]*:(\d*[^\d\s/\\].*|\d*)@`)
	// withToken matches "TOKEN@HOST/", at the start of a name or a URL.
	withToken = regexp.MustCompile(`(^"?|:/+)[^\s"/:@]+@([\w-]+([.:][\w-]+)+/)`)
	// afterName matches what may rightly follow the "@" of an image's name: a digest, however wrong it is.
	afterName = regexp.MustCompile(`@(sha\d[^@]*|[0-9a-fA-F]{32,}\W*|DIGEST\W*|\W*)$`)
)

// Secrets hides private keys, and credentials in a URL or in the name of an image.
func Secrets(text string) string {
	if strings.Contains(text, "-----") {
		text = privateKey.ReplaceAllString(text, mask)
	}
	if !strings.Contains(text, "@") || isFile(text) {
		return text
	}
	return quotedOrWord.ReplaceAllStringFunc(text, hideUserinfo)
}

// isFile reports whether text names an existing file. A path such as app@1.2/images.tar has the form of a name with a token.
func isFile(text string) bool {
	_, err := os.Lstat(text)
	return err == nil
}

func hideUserinfo(value string) string {
	if isFile(strings.Trim(value, `":`)) {
		return value
	}
	digest := afterName.FindString(value)
	name := strings.TrimSuffix(value, digest)
	name = withPassword.ReplaceAllString(name, mask+"@")
	return withToken.ReplaceAllString(name, "${1}"+mask+"@${2}") + digest
}

var (
	assignment = regexp.MustCompile(`(?i)((?:password|passwd|secret|secret_access_key|token|signature|credential|\bsig)=|["\s]password:)[^\s"&]+`)
	header     = regexp.MustCompile(`\b(Bearer|Basic) [\w+/=.-]{16,}`)
	// knownToken matches the tokens of GitHub, GitLab, Docker Hub and Google, and JSON in base64, such as a JWT or ECR's password.
	knownToken = regexp.MustCompile(`\b(gh[pousr]_|github_pat_|glpat-|dckr_pat_|ya29\.|eyJ)[\w.=+/-]{16,}`)
	// pathOrBase64 matches an absolute path first, so that its folders are not taken for base64.
	pathOrBase64 = regexp.MustCompile(`(^|[\s"':=(])/[^\s"]*|[A-Za-z0-9+/]{32,}=*`)
)

// hideLikelySecrets hides what looks like a token or a key.
func hideLikelySecrets(text string) string {
	text = assignment.ReplaceAllString(text, "${1}"+mask)
	text = header.ReplaceAllString(text, "${1} "+mask)
	text = knownToken.ReplaceAllString(text, mask)
	return pathOrBase64.ReplaceAllStringFunc(text, func(match string) string {
		if !strings.Contains(match[:min(2, len(match))], "/") && looksRandom(match) {
			return mask
		}
		return match
	})
}

// looksRandom reports whether text mixes both cases as base64 does. Digests, repositories and words in camel case do not.
func looksRandom(text string) bool {
	upper, lower := 0, 0
	for _, r := range text {
		switch {
		case unicode.IsUpper(r):
			upper++
		case unicode.IsLower(r):
			lower++
		}
	}
	return 4*upper >= len(text) && 8*lower >= len(text)
}
