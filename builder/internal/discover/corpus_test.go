package discover

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// corpusLabel matches a label in a file of the corpus. "image" marks an image that the scan must find. "missed" marks
// an image that the scan is known to miss, and "invented" a name that it is known to report wrongly.
var corpusLabel = regexp.MustCompile(`(?m)^# (image|missed|invented): (\S+)$`)

// The corpus shows what a change to the word lists costs: each name that is gained or lost fails this test.
// Its manifests are made up, in the shapes that operators and charts use, and are model-labelled.
func TestCorpus(t *testing.T) {
	files, _ := filepath.Glob("testdata/corpus/*.yaml")
	counts := map[string]int{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		result := scan(t, string(text))
		found := map[string]Image{}
		for _, place := range slices.Concat(result.Uses, result.Mentions) {
			found[place.Name] = place
		}
		for _, match := range corpusLabel.FindAllStringSubmatch(string(text), -1) {
			name, err := image.ParseName(match[2])
			if err != nil {
				t.Fatal(err)
			}
			counts[match[1]]++
			if _, isFound := found[name.String()]; isFound == (match[1] == "missed") {
				t.Errorf("%s: %s is labelled %q, but found is %t", file, name, match[1], isFound)
			}
			delete(found, name.String())
		}
		for name, place := range found {
			t.Errorf("%s:%d: invented %s from %s", file, place.At.Line, name, place.Where())
		}
	}
	if counts["image"] == 0 {
		t.Fatal("the corpus is empty")
	}
	t.Logf("found %d of %d images, and invented %d", counts["image"], counts["image"]+counts["missed"], counts["invented"])
}
