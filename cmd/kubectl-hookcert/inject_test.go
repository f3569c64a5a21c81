package main

import (
	"os"
	"strings"
	"testing"
)

func TestInjectCommand(t *testing.T) {
	t.Setenv("WEBHOOK_CERT_LIFETIME", "1h")
	run := func(stdin string, args ...string) (stdout, stderr string, err error) {
		var out, log strings.Builder
		command := newCommand()
		command.SetArgs(append([]string{"inject"}, args...))
		command.SetIn(strings.NewReader(stdin))
		command.SetOut(&out)
		command.SetErr(&log)
		err = command.Execute()
		return out.String(), log.String(), err
	}
	scaffold, err := os.ReadFile("internal/inject/testdata/scaffold.yaml")
	if err != nil {
		t.Fatal(err)
	}
	hostile := strings.Replace(string(scaffold), "- name: manager", `- name: "a\e[2J"`, 1)
	out, log, err := run(hostile, "--webhook-cert-client-auth", "--webhook-cert-settle", "9s")
	if err != nil || !strings.Contains(log, `container a\x1b[2J: set WEBHOOK_CERT_SETTLE=9s`) || !strings.Contains(out, "WEBHOOK_CERT_CLIENT_AUTH") {
		t.Fatalf("error %v, with\n%s", err, log)
	}
	if strings.Contains(out, "LIFETIME") {
		t.Error("a variable of the plugin's own reached the container")
	}
	if again, log, err := run(out); err != nil || again != out || !strings.HasPrefix(log, "Nothing to change") {
		t.Errorf("the second run: error %v, with\n%s", err, log)
	}
	if help, _, err := run("", "--help"); err != nil || strings.Contains(help, `(default "")`) || strings.Contains(help, "(default )") {
		t.Errorf("error %v, and the help\n%s", err, help)
	}
	if out, _, err := run(hostile, "--webhook-cert-source=ca"); err == nil || out != "" {
		t.Errorf("with a setting left out: error %v, and the output\n%s", err, out)
	}
}
