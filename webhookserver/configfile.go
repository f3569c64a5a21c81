package webhookserver

import (
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/configfile"
)

// optionFields is Options without its methods.
type optionFields Options

// fileOptions is the serialized form of Options, in which ShutdownDelay is a string such as "3s".
type fileOptions struct {
	optionFields
	ShutdownDelay *metav1.Duration `json:"shutdownDelay,omitempty"`
}

func (o Options) toFileOptions() fileOptions {
	file := fileOptions{optionFields: optionFields(o)}
	if o.ShutdownDelay != nil {
		file.ShutdownDelay = &metav1.Duration{Duration: *o.ShutdownDelay}
	}
	return file
}

// MarshalJSON writes what [Options.UnmarshalJSON] reads.
func (o Options) MarshalJSON() ([]byte, error) { return json.Marshal(o.toFileOptions()) }

// UnmarshalJSON reads the options from a configuration file, in the
// same way as [github.com/hookcert/hookcert/bootstrap.Options.UnmarshalJSON].
func (o *Options) UnmarshalJSON(data []byte) error {
	file := o.toFileOptions()
	if err := configfile.Decode(data, &file); err != nil {
		return fmt.Errorf("decode hookcert options: %w", err)
	}
	*o = Options(file.optionFields)
	if file.ShutdownDelay != nil {
		o.ShutdownDelay = &file.ShutdownDelay.Duration
	}
	o.applyOverrides()
	return nil
}

// DeepCopyInto is for the code that controller-gen generates for a configuration file's type.
func (o *Options) DeepCopyInto(out *Options) {
	*out = *o
	o.Certs.DeepCopyInto(&out.Certs)
	out.TLSCipherSuites = slices.Clone(o.TLSCipherSuites)
	out.TLSGroups = slices.Clone(o.TLSGroups)
	out.CallerNames = slices.Clone(o.CallerNames)
	if o.ShutdownDelay != nil {
		out.ShutdownDelay = new(*o.ShutdownDelay)
	}
}
