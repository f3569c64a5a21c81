// Package configfile decodes the options that an operator embeds in its configuration file.
package configfile

import (
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"errors"
	"fmt"
)

// decodeOptions preserves the semantics of encoding/json, with which the operator decodes the rest
// of its file. Only the errors use the v2 format, because it names the field whose UnmarshalJSON
// failed.
var decodeOptions = json.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	jsonv1.ReportErrorsWithLegacySemantics(false),
	json.RejectUnknownMembers(true),
)

// Decode unmarshals data into the struct that options points to, and rejects an unknown field.
// An error names the field that caused it.
func Decode(data []byte, options any) error {
	err := json.Unmarshal(data, options, decodeOptions)
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && errors.Is(err, json.ErrUnknownName) {
		return fmt.Errorf("unknown field %q", semantic.JSONPointer.LastToken())
	}
	return err
}
