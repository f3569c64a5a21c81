package webhookserver

import (
	"net/http"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestServesConversion_LateRegistration(t *testing.T) {
	for name, testCase := range map[string]struct {
		path     string
		hook     http.Handler
		expected bool
	}{
		"HandlerAtConversionPath":          {"/convert", http.NotFoundHandler(), true},
		"HandlerAtOtherPath":               {"/converter", http.NotFoundHandler(), false},
		"AdmissionWebhookAtConversionPath": {"/convert", &admission.Webhook{}, false},
	} {
		server, err := New(nil, webhook.Options{}, Options{})
		if err != nil {
			t.Fatal(err)
		}
		state := serverState{server: server}
		if state.ServesConversion() {
			t.Errorf("%s: conversion is served before anything is registered", name)
		}
		server.Register(testCase.path, testCase.hook)
		if got := state.ServesConversion(); got != testCase.expected {
			t.Errorf("%s: conversion is served: %t, expected %t", name, got, testCase.expected)
		}
	}
}
