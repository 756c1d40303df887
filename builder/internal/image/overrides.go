package image

// Overrides are the settings that a user has stated for an image. Nil leaves a setting as it is.
type Overrides struct {
	Pin    *bool
	Unpack *bool
}

// Over returns base with the stated settings replaced. The base is [DefaultSettings], or what a bundle says.
func (o Overrides) Over(base Settings) Settings {
	if o.Pin != nil {
		base.Pin = *o.Pin
	}
	if o.Unpack != nil {
		base.Unpack = *o.Unpack
	}
	return base
}

// Merge returns the settings of an image that two sources turn out to share. It gets what either asks for.
func (s Settings) Merge(other Settings) Settings {
	return Settings{Pin: s.Pin || other.Pin, Unpack: s.Unpack || other.Unpack}
}
