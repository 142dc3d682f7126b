package rollcall

import (
	"os"
	"strings"
	"testing"
)

func TestTheManualShowsTheCompiledExample(t *testing.T) {
	_, body, _ := strings.Cut(string(must(os.ReadFile("example_test.go"))), "func Example() {")
	code := strings.ReplaceAll(strings.TrimSuffix(body, "}\n"), "\n\t", "\n")
	if !strings.Contains(string(must(os.ReadFile("../../docs/guides/control-plane.md"))), "```go"+code+"```") {
		t.Errorf("docs/guides/control-plane.md should have:%s", code)
	}
}
