package image

import "slices"

// MainName returns the name by which people know an image: its source if that is in a registry,
// and else the first of its names that has a tag. A name under localhost/, as pause gets, comes last.
func MainName(source string, names []string) Source {
	parsed, err := ParseSource(source)
	if err == nil && !parsed.Local() {
		return parsed
	}
	rank := func(name Source) int {
		switch {
		case name.Repository == "":
			return 0
		case name.Host() == "localhost" && name.Tag == "":
			return 1
		case name.Host() == "localhost":
			return 2
		case name.Tag == "":
			return 3
		}
		return 4
	}
	var best Source
	for _, name := range slices.Sorted(slices.Values(names)) {
		parsed, err := ParseName(name)
		if err == nil && rank(parsed) > rank(best) {
			best = parsed
		}
	}
	return best
}
