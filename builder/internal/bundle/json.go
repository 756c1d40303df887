package bundle

import (
	"encoding/json"
	"fmt"
)

// unmarshal decodes a document that has at most limit JSON values. A limit on its size alone would not bound memory, because the
// two bytes "{}" decode into a whole descriptor.
func unmarshal[T any](data []byte, limit int) (T, error) {
	var v T
	if countValues(data) > limit {
		return v, fmt.Errorf("it has more values than the limit of %d", limit)
	}
	err := json.Unmarshal(data, &v)
	return v, err
}

// countValues counts the members of all objects and lists. An empty object or list counts as one.
func countValues(data []byte) int {
	count := 0
	inString := false
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			inString = !inString
		case '\\':
			i++
		case '{', '[', ',':
			if !inString {
				count++
			}
		}
	}
	return count
}
