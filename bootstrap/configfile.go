package bootstrap

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/internal/configfile"
)

// optionFields is Options without its methods.
type optionFields Options

// fileOptions is the serialized form of Options, in which durations are strings.
type fileOptions struct {
	optionFields
	Lifetime   metav1.Duration `json:"lifetime,omitzero"`
	CALifetime metav1.Duration `json:"caLifetime,omitzero"`
	Settle     metav1.Duration `json:"settle,omitzero"`
}

func (o Options) toFileOptions() fileOptions {
	return fileOptions{
		optionFields: optionFields(o),
		Lifetime:     metav1.Duration{Duration: o.Lifetime},
		CALifetime:   metav1.Duration{Duration: o.CALifetime},
		Settle:       metav1.Duration{Duration: o.Settle},
	}
}

// MarshalJSON encodes the options in the format that [Options.UnmarshalJSON] decodes.
func (o Options) MarshalJSON() ([]byte, error) { return json.Marshal(o.toFileOptions()) }

// UnmarshalJSON decodes the options from a configuration file, in which a duration is a string such as "720h".
// It preserves the fields that the file omits, and those that a flag or an environment variable sets.
// It rejects an unknown key, because a misspelled "source" would result in a self-signed certificate.
func (o *Options) UnmarshalJSON(data []byte) error {
	file := o.toFileOptions()
	if err := configfile.Decode(data, &file); err != nil {
		return fmt.Errorf("decode hookcert's certificate options: %w", err)
	}
	*o = Options(file.optionFields)
	o.Lifetime = file.Lifetime.Duration
	o.CALifetime = file.CALifetime.Duration
	o.Settle = file.Settle.Duration
	o.applyOverrides()
	return nil
}

// DeepCopyInto copies o into out. The code that controller-gen generates for a configuration file's type calls it.
func (o *Options) DeepCopyInto(out *Options) {
	*out = *o
	out.SecretLabels = maps.Clone(o.SecretLabels)
	out.SecretAnnotations = maps.Clone(o.SecretAnnotations)
	out.Targets = slices.Clone(o.Targets)
	out.ExtraNames = slices.Clone(o.ExtraNames)
	out.Register = slices.Clone(o.Register)
	for i, object := range out.Register {
		out.Register[i] = object.DeepCopyObject().(client.Object)
	}
}
