package kubebuilder

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	goyaml "go.yaml.in/yaml/v3"
)

// These functions edit YAML by its lines, so that everything else keeps its layout and its comments.

// removeItems removes the items of lists for which drop is true, with the comments just above them,
// and a key whose list has lost its last item. key is that of the item's list, or "" at the top.
func removeItems(text string, drop func(key string, item *goyaml.Node) bool) (string, error) {
	var root goyaml.Node
	if err := goyaml.Unmarshal([]byte(text), &root); err != nil {
		return "", err
	}
	lines, removed := slices.Collect(strings.Lines(text)), map[int]bool{}
	remove := func(first, last int) {
		for first > 1 && isComment(lines[first-2]) && !isMarker(lines[first-2]) && !strings.HasPrefix(strings.TrimSpace(lines[first-2]), "#-") {
			first--
		}
		for line := first; line <= last; line++ {
			removed[line] = true
		}
	}
	var err error
	var walk func(key, node *goyaml.Node)
	walk = func(key, node *goyaml.Node) {
		kept := 0
		for i, child := range node.Content {
			switch {
			case node.Kind == goyaml.MappingNode && i%2 == 1:
				walk(node.Content[i-1], child)
			case node.Kind == goyaml.SequenceNode && drop(key.Value, child):
				if remove(child.Line, lastLine(child)); node.Style == goyaml.FlowStyle {
					err = fmt.Errorf("line %d: put each item of that list on a line of its own", node.Line)
				}
			case node.Kind == goyaml.DocumentNode:
				walk(key, child)
			default:
				kept++
				walk(&goyaml.Node{Value: "-"}, child)
			}
		}
		if node.Kind == goyaml.SequenceNode && len(node.Content) > 0 && kept == 0 && key.Line > 0 {
			removed[key.Line] = true
		}
	}
	walk(&goyaml.Node{}, &root)
	return without(lines, removed), err
}

func lastLine(node *goyaml.Node) int {
	last := node.Line
	if node.Style == goyaml.LiteralStyle {
		last += strings.Count(strings.TrimSuffix(node.Value, "\n"), "\n") + 1
	}
	for _, child := range node.Content {
		last = max(last, lastLine(child))
	}
	return last
}

func isComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "#") }

// isEmpty reports whether text has only comments and blank lines.
func isEmpty(text string) bool {
	return !slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool { return strings.TrimSpace(line) != "" && !isComment(line) })
}

// isMarker reports whether kubebuilder inserts something at line that still has a use.
func isMarker(line string) bool {
	return strings.Contains(line, "+kubebuilder:scaffold:") && !strings.Contains(line, "cainjection")
}

// removeComments removes each comment that matches about. A new comment starts at a tag such as "# [WEBHOOK]", and after a marker.
func removeComments(text string, about *regexp.Regexp) string {
	lines, removed := slices.Collect(strings.Lines(text)), map[int]bool{}
	isPlain := func(i int) bool { return i < len(lines) && isComment(lines[i]) && !isMarker(lines[i]) }
	for first := 0; first < len(lines); {
		end := first + 1
		for isPlain(first) && isPlain(end) && !strings.HasPrefix(strings.TrimSpace(lines[end]), "# [") {
			end++
		}
		matches := isPlain(first) && about.MatchString(strings.Join(lines[first:end], ""))
		for ; first < end; first++ {
			removed[first+1] = matches
		}
	}
	return without(lines, removed)
}

// without joins the lines whose numbers are not in removed. It drops the blank lines that a removal leaves doubled, or at either end.
func without(lines []string, removed map[int]bool) string {
	var kept []string
	afterRemoval := false
	for i, line := range lines {
		switch {
		case removed[i+1]:
			afterRemoval = true
		case line == "\n" && afterRemoval && (len(kept) == 0 || kept[len(kept)-1] == "\n"):
		default:
			kept, afterRemoval = append(kept, line), false
		}
	}
	if afterRemoval && len(kept) > 0 && kept[len(kept)-1] == "\n" {
		kept = kept[:len(kept)-1]
	}
	return strings.Join(kept, "")
}

// addItem makes item the last of the list at a key of the top level, unless it is there. A new key gets the comment.
func addItem(text, key, item, comment string) (string, error) {
	var top map[string]goyaml.Node
	if err := goyaml.Unmarshal([]byte(text), &top); err != nil {
		return "", err
	}
	text = strings.TrimRight(text, "\n") + "\n"
	lines := slices.Collect(strings.Lines(text))
	list, found := top[key]
	switch {
	case !found:
		return fmt.Sprintf("%s\n# %s\n%s:\n- %s\n", text, comment, key, item), nil
	case slices.ContainsFunc(list.Content, func(n *goyaml.Node) bool { return n.Value == item }):
		return text, nil
	case list.Kind == goyaml.SequenceNode && list.Style != goyaml.FlowStyle:
		return strings.Join(slices.Insert(lines, lastLine(&list), strings.Repeat(" ", list.Column-1)+"- "+item+"\n"), ""), nil
	case list.Tag == "!!null" && list.Value == "":
		return strings.Join(slices.Insert(lines, list.Line, "- "+item+"\n"), ""), nil
	}
	return "", fmt.Errorf("line %d: put each item of %s on a line of its own", list.Line, key)
}
