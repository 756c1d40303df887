package config

import (
	"cmp"
	"slices"
)

// lengthenNames is the migration from version 1 to 2. Only CRI's new name has to be the right one.
func (l *layer) lengthenNames() {
	lengthen := func(refs []pluginRef) []pluginRef {
		refs = slices.Clone(refs)
		for i, ref := range refs {
			if !hasDot(ref.name) {
				refs[i].name = "io.containerd.grpc.v1." + ref.name
			}
		}
		return refs
	}
	l.disabled = lengthen(l.disabled)
	l.required = lengthen(l.required)

	short := l.plugins.get(criShort)
	full := l.plugins.get(criPlugin)
	if short != nil && full != nil {
		// Both get the same name, and the order of a Go map decides which one is kept.
		l.contested = cmp.Or(short.get("sandbox_image"), full.get("sandbox_image"))
	}
	l.plugins = l.plugins.without(criShort).with(short, criPlugin)
}

// splitCRI is the migration of CRI's one table into two. It matches keys letter for letter.
// An old image setting beats a new one, but a new runtime setting beats an old one.
func (l *layer) splitCRI() {
	old := l.plugins.get(criPlugin)
	if !old.isTable() {
		return
	}
	plugins := l.plugins.with(newTable(), criPlugin).with(old.get("sandbox_image"), criImages, "pinned_images", "sandbox")
	plugins = plugins.with(old.get("registry"), criImages, "registry")
	if old.get("containerd", "runtimes") != nil { // without one, containerd drops the snapshotter
		plugins = plugins.with(old.get("containerd", "snapshotter"), criImages, "snapshotter")
	}
	runtime := plugins.get(criRuntime, "containerd").without()
	before := len(runtime.fields)
	for _, k := range old.get("containerd").names() {
		if k != "snapshotter" && runtime.get(k) == nil {
			runtime.fields[k] = old.get("containerd", k)
		}
	}
	if len(runtime.fields) > before {
		plugins = plugins.with(runtime, criRuntime, "containerd")
	}
	l.plugins = plugins
}

// moveAddress is the migration from version 3 to 4.
func (l *layer) moveAddress() {
	if l.address.text() != "" && l.plugins.get(grpcServer) == nil {
		l.plugins = l.plugins.with(l.address, grpcServer, "address")
	}
}
