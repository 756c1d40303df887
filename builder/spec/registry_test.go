package spec

import (
	"strings"
	"testing"
)

func TestAMirrorMayBeTheURLOfAnAPI(t *testing.T) {
	for typed, want := range map[string]string{
		"https://Nexus.example.com/repository/Hub/v2/":     "https://nexus.example.com/repository/Hub/v2/",
		"https://nexus.example.com/repository/hub/v2":      "https://nexus.example.com/repository/hub/v2/",
		"http://nexus.example.com:8081/repository/hub/v2/": "http://nexus.example.com:8081/repository/hub/v2/",
		"https://mirror.example.com/v2/":                   "mirror.example.com",
		"https://harbor.example.com/v2/hub":                "harbor.example.com/hub",
		"https://harbor.example.com/hub/":                  "harbor.example.com/hub",
		"harbor.example.com/hub/v2":                        "harbor.example.com/hub/v2",
	} {
		s := Spec{Registries: []Registry{{Host: "docker.io", Mirrors: []string{typed}}}}
		for range 2 { // Normalizing a second time must change nothing.
			var err error
			if s, err = s.Normalize(); err != nil || s.Registries[0].Mirrors[0] != want {
				t.Fatalf("%s: got %+v and %v, want %s", typed, s.Registries, err, want)
			}
		}
	}
	for typed, want := range map[string]string{
		"http://nexus.example.com/hub":             "must end in /v2/",
		"https://me:hunter2@nexus.example.com/v2/": "docker login",
		"http://me:hunter2@nexus.example.com":      "docker login",
		"https://nexus.example.com/v2/?a=b":        "not of the form",
	} {
		_, err := Spec{Registries: []Registry{{Host: "docker.io", Mirrors: []string{typed}}}}.Normalize()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", typed, err, want)
		}
	}
}
