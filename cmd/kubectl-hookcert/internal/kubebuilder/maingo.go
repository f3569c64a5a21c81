package kubebuilder

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"slices"
	"strings"
)

const (
	module        = "github.com/hookcert/hookcert"
	serverImport  = `"` + module + `/webhookserver"`
	webhookImport = `"sigs.k8s.io/controller-runtime/pkg/webhook"`
)

const linesToAdd = `Add these lines to the operator, with the import ` + serverImport + `, and run go mod tidy.
Remove any other code that makes or waits for the webhooks' certificate.

	// Before flag.Parse:
	var hookcertOptions webhookserver.Options
	hookcertOptions.BindFlags(flag.CommandLine)

	// In place of webhook.NewServer. Give the result to the manager as its WebhookServer:
	webhookServer, err := webhookserver.New(ctrl.GetConfigOrDie(), webhookServerOptions, hookcertOptions)

	// Before ctrl.NewManager:
	metricsServerOptions.TLSOpts = append(metricsServerOptions.TLSOpts, webhookServer.ConfigureTLS)

	// After it:
	err = mgr.AddReadyzCheck("webhook", webhookServer.StartedChecker())`

// editMain has the operator use hookcert's server, if its main function is recognisably the scaffold's.
func (p *project) editMain() {
	for _, name := range p.tree.List(".", ".go") {
		if !strings.HasSuffix(name, "_test.go") && strings.Contains(p.tree.Read(name), serverImport) {
			return
		}
	}
	for _, name := range []string{"cmd/main.go", "main.go"} {
		if edited, ok := editScaffold(p.tree.Read(name)); ok {
			p.tree.Write(name, edited)
			return
		}
	}
	p.left = append(p.left, linesToAdd)
}

// source is a Go file, and the insertions and replacements that are planned for it.
type source struct {
	text  string
	base  token.Pos
	edits []edit
}

type edit struct {
	from, to token.Pos
	text     string
}

func (s *source) of(node ast.Node) string { return s.text[node.Pos()-s.base : node.End()-s.base] }

func (s *source) replace(from, to token.Pos, format string, args ...any) {
	s.edits = append(s.edits, edit{from, to, fmt.Sprintf(format, args...)})
}

func (s *source) edited() (string, bool) {
	text := s.text
	slices.SortFunc(s.edits, func(a, b edit) int { return cmp.Compare(b.from, a.from) })
	for _, e := range s.edits {
		text = text[:e.from-s.base] + e.text + text[e.to-s.base:]
	}
	formatted, err := format.Source([]byte(text))
	return string(formatted), err == nil
}

// editScaffold returns text with hookcert's lines, or false if it lacks one of the scaffold's statements or manages a certificate itself.
func editScaffold(text string) (string, bool) {
	file, err := parser.ParseFile(token.NewFileSet(), "", text, parser.SkipObjectResolution)
	if err != nil || strings.Contains(text, "cert-controller") || strings.Contains(text, "StartedChecker") {
		return "", false
	}
	s := &source{text: text, base: file.FileStart}
	var body []ast.Stmt
	for _, decl := range file.Decls {
		if fn, ok := decl.(*ast.FuncDecl); ok && fn.Name.Name == "main" && fn.Body != nil {
			body = fn.Body.List
		}
	}
	// find returns the first statement after the last one found that starts with prefix, or whose value does.
	find := func(prefix string) ast.Stmt {
		for i, statement := range body {
			var node ast.Node = statement
			if assignment, ok := statement.(*ast.AssignStmt); ok && assignment.Tok == token.DEFINE {
				node = assignment.Rhs[0]
			}
			if strings.HasPrefix(s.of(node), prefix) {
				body = body[i+1:]
				return statement
			}
		}
		body = nil
		return nil
	}
	parse := find("flag.Parse()")
	server, _ := find("webhook.NewServer(").(*ast.AssignStmt)
	metrics, _ := find("metricsserver.Options{").(*ast.AssignStmt)
	manager := find("ctrl.NewManager(ctrl.GetConfigOrDie(),")
	ready := find("if err := mgr.AddReadyzCheck(")
	imported := slices.IndexFunc(file.Imports, func(spec *ast.ImportSpec) bool { return s.of(spec) == webhookImport })
	if ready == nil || server == nil || metrics == nil || imported < 0 || !strings.Contains(s.of(ready), "setupLog.Error(") || !strings.Contains(s.of(ready), "os.Exit(") {
		return "", false
	}
	call, ok := server.Rhs[0].(*ast.CallExpr)
	if !ok || len(call.Args) != 1 {
		return "", false
	}
	name := s.of(server.Lhs[0])

	s.replace(file.Imports[imported].End(), file.Imports[imported].End(), "\n\n%s", serverImport)
	s.replace(parse.Pos(), parse.Pos(), "var hookcertOptions webhookserver.Options\nhookcertOptions.BindFlags(flag.CommandLine)\n")
	s.replace(server.Pos(), server.End(), "%s, err := webhookserver.New(ctrl.GetConfigOrDie(), %s, hookcertOptions)\n"+
		"if err != nil {\nsetupLog.Error(err, \"Failed to create webhook server\")\nos.Exit(1)\n}", name, s.of(call.Args[0]))

	share := fmt.Sprintf("%s.TLSOpts = append(%[1]s.TLSOpts, %s.ConfigureTLS)", s.of(metrics.Lhs[0]), name)
	if strings.Contains(text, "len(metricsCertPath) > 0") {
		share = "if len(metricsCertPath) == 0 {\n" + share + "\n}"
	}
	s.replace(manager.Pos(), manager.Pos(), "// With hookcert, the metrics server gets the webhook server's certificate and TLS policy.\n%s\n\n", share)

	check := fmt.Sprintf("if err := mgr.AddReadyzCheck(\"webhook\", %s.StartedChecker()); err != nil {\n"+
		"setupLog.Error(err, \"Failed to set up webhook ready check\")\nos.Exit(1)\n}", name)
	// A server that never starts is never ready.
	if enabled := `os.Getenv("ENABLE_WEBHOOKS") != "false"`; strings.Contains(text, enabled) {
		check = "// nolint:goconst\nif " + enabled + " {\n" + check + "\n}"
	}
	s.replace(ready.End(), ready.End(), "\n%s", check)
	return s.edited()
}
