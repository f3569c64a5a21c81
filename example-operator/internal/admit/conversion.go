package admit

import (
	"net/http"
	"reflect"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"
)

// newConversionHandler calls conversion.NewWebhookHandler by reflection, because controller-runtime v0.23
// added a second parameter. An operator that builds with one version calls it directly.
func newConversionHandler(mgr ctrl.Manager) http.Handler {
	args := []reflect.Value{reflect.ValueOf(mgr.GetScheme())}
	if getRegistry := reflect.ValueOf(mgr).MethodByName("GetConverterRegistry"); getRegistry.IsValid() {
		args = append(args, getRegistry.Call(nil)...)
	}
	return reflect.ValueOf(conversion.NewWebhookHandler).Call(args)[0].Interface().(http.Handler)
}
