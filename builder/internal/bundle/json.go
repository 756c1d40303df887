package bundle

import (
	"encoding/json"
	"fmt"
)

// unmarshal decodes a document of up to limit values. Its size alone is no bound, since two bytes can become a descriptor.
func unmarshal[T any](data []byte, limit int) (T, error) {
	var v T
	if countValues(data) > limit {
		return v, fmt.Errorf("it has more values than the limit of %d", limit)
	}
	err := json.Unmarshal(data, &v)
	return v, err
}

// countValues counts the members of all objects and lists, and one for each that is empty.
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
