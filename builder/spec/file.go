package spec

import (
	"io"
	"path/filepath"

	"go.yaml.in/yaml/v3"
)

func (d *draft) readSpec(name string, stdin io.Reader) {
	if file, text, ok := d.readText(name, stdin); ok {
		d.parseSpec(file, text)
	}
}

func (d *draft) parseSpec(file, text string) {
	r := reader{&d.problems, file}
	doc, ok := r.document(text, "spec")
	if !ok {
		return
	}
	r.mapping(doc, "the spec", fields{
		"version": func(string, *yaml.Node) {},
		"pause":   func(_ string, n *yaml.Node) { d.parsePause(r, n) },
		"platforms": func(key string, n *yaml.Node) {
			r.textsTo(&d.platforms, &d.platformsAt)(key, n)
		},
		"images": func(_ string, n *yaml.Node) {
			for _, item := range items(n) {
				d.parseImage(r, item)
			}
		},
		"registries": func(_ string, n *yaml.Node) {
			for _, item := range items(n) {
				d.parseRegistry(r, item)
			}
		},
	})
}

func (d *draft) parsePause(r reader, n *yaml.Node) {
	p := &d.pause
	d.pauseAt.source = r.at(n)
	if n.Kind == yaml.ScalarNode {
		p.Source = n.Value
	} else {
		r.mapping(n, "pause", fields{
			"source":      r.textTo(&p.Source, &d.pauseAt.source),
			"name":        r.textTo(&p.Name, &d.pauseNameAt),
			"adopt":       r.boolTo(func(b bool) { p.Adopt = b }),
			"aliases":     r.textsTo(&p.Aliases, &d.pauseAt.aliases),
			"eks_regions": r.textsTo(&p.EKSRegions, &d.pauseAt.regions),
		})
	}
	p.Source = sourceFrom(filepath.Dir(r.file), p.Source)
}

func (d *draft) parseImage(r reader, n *yaml.Node) {
	image := draftImage{at: imagePlaces{source: r.at(n)}}
	if n.Kind == yaml.ScalarNode {
		image.Source = n.Value
	} else {
		before := len(d.problems)
		r.mapping(n, "an image", fields{
			"source":      r.textTo(&image.Source, &image.at.source),
			"aliases":     r.textsTo(&image.Aliases, &image.at.aliases),
			"eks_regions": r.textsTo(&image.EKSRegions, &image.at.regions),
			"pin":         r.boolTo(func(b bool) { image.Pin = &b }),
			"unpack":      r.boolTo(func(b bool) { image.Unpack = &b }),
		})
		if image.Source == "" {
			if len(d.problems) == before {
				r.failf(r.at(n), `this image has no "source"`)
			}
			return
		}
	}
	image.Source = sourceFrom(filepath.Dir(r.file), image.Source)
	d.images = append(d.images, image)
}

func (d *draft) parseRegistry(r reader, n *yaml.Node) {
	reg := draftRegistry{at: r.at(n)}
	before := len(d.problems)
	r.mapping(n, "a registry", fields{
		"host":            r.textTo(&reg.Host, nil),
		"mirrors":         r.textsTo(&reg.Mirrors, &reg.mirrorsAt),
		"plain_http":      r.boolTo(func(b bool) { reg.PlainHTTP = b }),
		"ca_file":         r.textTo(&reg.CAFile, nil),
		"cert_file":       r.textTo(&reg.CertFile, nil),
		"key_file":        r.textTo(&reg.KeyFile, nil),
		"proxy":           r.textTo(&reg.Proxy, nil),
		"aws_profile":     r.textTo(&reg.AWSProfile, nil),
		"aws_role_arn":    r.textTo(&reg.AWSRoleARN, nil),
		"aws_external_id": r.textTo(&reg.AWSExternalID, nil),
	})
	if reg.Host == "" && len(d.problems) > before {
		return
	}
	for _, path := range []*string{&reg.CAFile, &reg.CertFile, &reg.KeyFile} {
		*path = pathFrom(filepath.Dir(r.file), *path)
	}
	d.registries = append(d.registries, reg)
}
