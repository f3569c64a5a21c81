// Command bundlecheck runs OLM's validators on the bundles in the given
// directories, and fails on errors and warnings alike. It is a module of its
// own because they bring in much of an API server.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/manifests"
	"github.com/operator-framework/api/pkg/validation"
)

// acceptedWarning is what any write verb on CRDs draws. The self-registering
// bundle may patch its own CRD, by name, to set the conversion webhook.
const acceptedWarning = "CSV contains permissions to create CRD"

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: bundlecheck DIRECTORY...")
		os.Exit(2)
	}
	code := 0
	for _, dir := range os.Args[1:] {
		problems := check(dir)
		fmt.Printf("%s: %d problems\n", dir, len(problems))
		for _, problem := range problems {
			fmt.Println(" ", problem)
			code = 1
		}
	}
	os.Exit(code)
}

func check(dir string) []error {
	bundle, err := manifests.GetBundleFromDir(dir)
	if err != nil {
		return []error{err}
	}
	validators := validation.DefaultBundleValidators.WithValidators(
		validation.ObjectValidator,
		validation.OperatorHubV2Validator,
		validation.StandardCapabilitiesValidator,
		validation.StandardCategoriesValidator,
		validation.AlphaDeprecatedAPIsValidator,
		validation.GoodPracticesValidator,
	)
	var problems []error
	for _, result := range validators.Validate(bundle.ObjectsToValidate()...) {
		for _, problem := range slices.Concat(result.Errors, result.Warnings) {
			if !strings.Contains(problem.Detail, acceptedWarning) {
				problems = append(problems, problem)
			}
		}
	}
	return problems
}
