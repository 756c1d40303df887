package testregistry

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Habit puts the behaviour of some registry or proxy in front of a store. Each call starts with fresh state.
type Habit func(store http.Handler) http.HandlerFunc

// Call is a request to the registry API, with its path split up.
type Call struct {
	*http.Request
	// Kind is "manifests", "blobs" or "referrers". Reference is the rest of the path.
	Repository, Kind, Reference string
	store                       http.Handler
}

var apiPath = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs|referrers)/(.*)$`)

// Before returns a habit that lets answer see each request first. If answer returns false, the store gets the request.
func Before(answer func(http.ResponseWriter, Call) (answered bool)) Habit {
	return func(store http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			call := Call{Request: req, store: store}
			if parts := apiPath.FindStringSubmatch(req.URL.Path); parts != nil {
				call.Repository, call.Kind, call.Reference = parts[1], parts[2], parts[3]
			}
			if !answer(w, call) {
				store.ServeHTTP(w, req)
			}
		}
	}
}

// After returns a habit that lets change edit each answer of the store.
func After(change func(*httptest.ResponseRecorder, Call)) Habit {
	return Before(func(w http.ResponseWriter, call Call) bool {
		answer := httptest.NewRecorder()
		call.store.ServeHTTP(answer, call.Request)
		change(answer, call)
		return Replay(w, answer)
	})
}

// Over returns a habit in which h is in front of behind.
func (h Habit) Over(behind Habit) Habit {
	return func(store http.Handler) http.HandlerFunc { return h(behind(store)) }
}

// Reads reports whether the call is a GET or a HEAD.
func (c Call) Reads() bool { return c.Method == http.MethodGet || c.Method == http.MethodHead }

// IsTag reports whether the call is for a manifest by its tag.
func (c Call) IsTag() bool { return c.Kind == "manifests" && !strings.Contains(c.Reference, ":") }

// Manifest returns the store's answer for a tag or digest in the call's repository.
func (c Call) Manifest(reference string) *httptest.ResponseRecorder {
	return c.send(http.MethodGet, reference, nil)
}

func (c Call) send(method, reference string, index []byte) *httptest.ResponseRecorder {
	req := httptest.NewRequest(method, "/v2/"+c.Repository+"/manifests/"+reference, bytes.NewReader(index))
	req.Header["Accept"] = []string{ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest}
	req.Header.Set("Content-Type", ocispec.MediaTypeImageIndex)
	answer := httptest.NewRecorder()
	c.store.ServeHTTP(answer, req)
	return answer
}

// Replay sends a recorded answer. It returns true, for use in [Before].
func Replay(w http.ResponseWriter, answer *httptest.ResponseRecorder) bool {
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Bytes())
	return true
}

// Refuse sends an error of the registry API. It returns true, for use in [Before].
func Refuse(w http.ResponseWriter, status int, code string) bool {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"errors":[{"code":%q}]}`, code)
	return true
}

var fallbackTag = regexp.MustCompile(`^sha256-[0-9a-f]{64}$`)

// ReferrersAPI gives the referrers API to a store that lacks it. The lists are kept under the store's fallback tags,
// which clients cannot see. edit may change each entry of an answer.
func ReferrersAPI(edit func(*ocispec.Descriptor)) Habit {
	var writing sync.Mutex
	list := func(call Call, subject string) (index ocispec.Index, tag string) {
		tag = strings.Replace(subject, ":", "-", 1)
		index = ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
		_ = json.Unmarshal(call.Manifest(tag).Body.Bytes(), &index) // A 404 leaves the list empty.
		return index, tag
	}
	return Before(func(w http.ResponseWriter, call Call) bool {
		switch {
		case call.Kind == "referrers":
			index, _ := list(call, call.Reference)
			for i := range index.Manifests {
				edit(&index.Manifests[i])
			}
			w.Header().Set("Content-Type", ocispec.MediaTypeImageIndex)
			return json.NewEncoder(w).Encode(index) == nil
		case fallbackTag.MatchString(call.Reference):
			return Refuse(w, http.StatusNotFound, "MANIFEST_UNKNOWN")
		case call.Kind != "manifests" || call.Method != http.MethodPut:
			return false
		}
		data, _ := io.ReadAll(call.Body)
		call.Body = io.NopCloser(bytes.NewReader(data))
		var manifest ocispec.Manifest
		if json.Unmarshal(data, &manifest) != nil || manifest.Subject == nil {
			return false
		}
		answer := httptest.NewRecorder()
		call.store.ServeHTTP(answer, call.Request)
		writing.Lock()
		defer writing.Unlock()
		index, tag := list(call, manifest.Subject.Digest.String())
		index.Manifests = append(index.Manifests, ocispec.Descriptor{
			MediaType: manifest.MediaType, ArtifactType: manifest.ArtifactType, Digest: digest.FromBytes(data), Size: int64(len(data)),
		})
		updated, _ := json.Marshal(index)
		call.send(http.MethodPut, tag, updated)
		answer.Header().Set("OCI-Subject", manifest.Subject.Digest.String())
		return Replay(w, answer)
	})
}

// ImmutableTags refuses every write to a tag that exists, with the given status and error code.
func ImmutableTags(status int, code string) Habit {
	return Before(func(w http.ResponseWriter, call Call) bool {
		taken := call.Method == http.MethodPut && call.IsTag() && call.Manifest(call.Reference).Code == http.StatusOK
		return taken && Refuse(w, status, code)
	})
}

// BodyLimit refuses a request with a larger body, as nginx and Cloudflare do.
func BodyLimit(limit int64) Habit {
	return Before(func(w http.ResponseWriter, call Call) bool {
		if call.ContentLength <= limit {
			return false
		}
		_, _ = io.Copy(io.Discard, call.Body) // nginx reads the rest too, so that the client sees the answer.
		http.Error(w, "<html>413 Request Entity Too Large</html>", http.StatusRequestEntityTooLarge)
		return true
	})
}

// ForbidsMissingTags answers 403 for a tag that does not exist, as Artifactory does.
func ForbidsMissingTags() Habit {
	return Before(func(w http.ResponseWriter, call Call) bool {
		missing := call.Reads() && call.IsTag() && call.Manifest(call.Reference).Code == http.StatusNotFound
		return missing && Refuse(w, http.StatusForbidden, "UNAUTHORIZED")
	})
}

// UnderPath serves the API under path as well, but there only to a request that names its registry in "?ns=".
func UnderPath(path, registry string) Habit {
	return Before(func(w http.ResponseWriter, call Call) bool {
		rest, isUnder := strings.CutPrefix(call.URL.Path, path)
		if isUnder && call.URL.Query().Get("ns") != registry {
			return Refuse(w, http.StatusNotFound, "NAME_UNKNOWN")
		}
		call.URL.Path = rest
		return false
	})
}
