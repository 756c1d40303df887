package spec

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// pauseKeys is "pause" in a spec file.
type pauseKeys struct {
	Source     input.Scalar             `yaml:"source"`
	Name       input.Scalar             `yaml:"name"`
	Adopt      input.Bool               `yaml:"adopt"`
	Aliases    input.List[input.Scalar] `yaml:"aliases"`
	EKSRegions input.List[input.Scalar] `yaml:"eks_regions"`
}

// draftPause is what all files say of the pause image. They must agree on its source and its name.
type draftPause struct {
	sources []input.Text
	names   []input.Text
	aliases []input.Text
	regions []input.Text
	adopt   bool
	adoptAt input.Place
}

func draftPauseOf(p Pause) draftPause {
	d := draftPause{aliases: input.Texts(p.Aliases...), regions: input.Texts(p.EKSRegions...), adopt: p.Adopt}
	if wasFilledIn := p.Source == DefaultPauseImage && !p.DefaultIsChosen && !p.Adopt; p.Source != "" && !wasFilledIn {
		d.sources = input.Texts(p.Source)
	}
	if strings.TrimSpace(p.Name) != "" {
		d.names = input.Texts(p.Name)
	}
	return d
}

// read adds what one file says.
func (d *draftPause) read(file input.File, written input.Mapping[pauseKeys], problems *input.Problems) {
	var keys pauseKeys
	if source, isShort := written.Short(); isShort {
		keys.Source = source
	} else {
		keys, _ = written.Open(file, "pause", problems)
	}
	if source := keys.Source.In(file); source.Value != "" {
		source.Value = sourceFrom(filepath.Dir(file.Name), source.Value)
		d.sources = append(d.sources, source)
	}
	if name := keys.Name.In(file); name.Value != "" {
		d.names = append(d.names, name)
	}
	if keys.Adopt.IsTrue() {
		d.adopt = true
		d.adoptAt = file.At(written.Line())
	}
	d.aliases = append(d.aliases, input.TextsIn(file, keys.Aliases)...)
	d.regions = append(d.regions, input.TextsIn(file, keys.EKSRegions)...)
}

// overridden returns d with what flags or settings replace.
func (d draftPause) overridden(in Input) draftPause {
	if in.AdoptPause {
		d = draftPause{names: d.names, adopt: true}
	}
	if in.PauseImage != "" {
		d.sources = input.Texts(in.PauseImage)
		d.adopt = in.AdoptPause
	}
	if in.PauseName != "" {
		d.names = input.Texts(in.PauseName)
	}
	return d
}

func (c checker) pause(d draftPause) Pause {
	typedName := c.agreed("pause name", d.names, DefaultPauseName)
	name, isNamed := c.name("pause name", typedName)
	if d.adopt {
		c.checkAdoption(d)
		c.claims[name.Tagged()] = claim{by: image.Source{Repository: "the node's pause image"}, at: typedName.At}
		if len(d.names) == 0 {
			return Pause{Adopt: true}
		}
		return Pause{Name: name.Tagged(), Adopt: true}
	}
	typedSource := c.agreed("pause source", d.sources, DefaultPauseImage)
	entry := draftImage{source: typedSource, aliases: d.aliases, regions: d.regions}
	if !c.withinNameLimit([]draftImage{entry}) {
		return Pause{}
	}
	checked, source, ok := c.image(entry)
	if ok && isNamed {
		c.claim(name.Tagged(), claim{by: source, at: cmp.Or(typedName.At, typedSource.At)})
	}
	pause := Pause{Source: checked.Source, Name: name.Tagged(), Aliases: checked.Aliases, EKSRegions: checked.EKSRegions}
	pause.DefaultIsChosen = len(d.sources) > 0 && !pause.IsChosen()
	return pause
}

func (c checker) checkAdoption(d draftPause) {
	for _, unused := range [][]input.Text{d.sources, d.aliases, d.regions} {
		if len(unused) > 0 {
			c.problems.Addf(unused[0].At, "adopting the node's pause image%s leaves no use for a pause source, aliases or eks_regions: drop one or the other",
				d.adoptAt.Aside())
			return
		}
	}
}

// agreed returns the one image that all of stated name, or byDefault if there are none.
func (c checker) agreed(what string, stated []input.Text, byDefault string) input.Text {
	if len(stated) == 0 {
		return input.Text{Value: byDefault}
	}
	first := stated[0]
	firstSource, err := image.ParseSource(first.Value)
	if err != nil {
		return first // the caller reports it
	}
	for _, other := range stated[1:] {
		otherSource, err := image.ParseSource(other.Value)
		if err != nil {
			c.problems.Add(other.At, err)
		} else if otherSource != firstSource {
			c.problems.Addf(other.At, "the %s is %q here, but %q before%s: keep one", what, other.Value, first.Value, first.At.Aside())
		}
	}
	return first
}
