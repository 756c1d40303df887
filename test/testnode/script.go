//go:build linux

package testnode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Both end the script by a signal, which no "!" or "||" can turn into a pass, and which no test takes for an exit code.
const (
	stopIfNotFound = `command_not_found_handle() { echo "$1: command not found" >&2; kill $$; }; `
	stopIfFailed   = `trap '[ $? = 0 ] || { echo "a command substitution failed" >&2; kill $$; }' EXIT; `
)

// strictBash is the shell that runs what [strict] returns.
var strictBash = []string{"/bin/bash", "-e", "-o", "pipefail", "-O", "inherit_errexit", "-c"}

// strict returns script in a form that stops at any failing part. bash -e alone does not: it goes on after a
// failure on the left of &&, after !, in the background, and inside $(...). The last is mended, and a script
// that would lose one of the others is refused. A part that may fail says so with || or stands in a condition.
func strict(script string) (string, error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return "", err
	}
	review := scriptReview{script: script}
	review.list(file.Stmts, position{decides: true})
	if err := errors.Join(review.faults...); err != nil {
		return "", err
	}
	slices.Sort(review.substitutions)
	for _, offset := range slices.Backward(review.substitutions) {
		script = script[:offset] + stopIfFailed + script[offset:]
	}
	return stopIfNotFound + script, nil
}

// position is what becomes of a statement's exit status.
type position struct {
	// decides says that the status is looked at: it is the script's, a subshell's or a condition's.
	decides bool
	// unchecked says that bash has -e switched off here.
	unchecked bool
	// condition says that the statement is part of the test of an if, while or until.
	condition bool
}

type scriptReview struct {
	script        string
	faults        []error
	substitutions []uint // the offsets at which their commands start
}

func (r *scriptReview) text(node syntax.Node) string {
	return r.script[node.Pos().Offset():node.End().Offset()]
}

func (r *scriptReview) refuse(node syntax.Node, remedy string) {
	r.faults = append(r.faults, fmt.Errorf("a failure in %q would go unnoticed: %s", r.text(node), remedy))
}

func (r *scriptReview) list(stmts []*syntax.Stmt, at position) {
	for i, stmt := range stmts {
		here := at
		next := stmts[i+1:]
		if len(next) > 0 {
			here.decides = false
		}
		if stmt.Background && (len(next) == 0 || !strings.Contains(r.text(next[0]), "$!")) {
			r.refuse(stmt, "keep $! in the next statement, and wait for it")
		}
		r.statement(stmt, here)
	}
}

func (r *scriptReview) statement(stmt *syntax.Stmt, at position) {
	if at.unchecked && !at.decides {
		r.refuse(stmt, "bash ignores -e in a condition, after ! and before && or ||, so join the commands there with &&")
		return
	}
	if stmt.Negated {
		if !at.decides {
			r.refuse(stmt, `make it the last statement, or add "|| exit 1"`)
		}
		if isPipeline(stmt.Cmd) && !at.condition {
			r.refuse(stmt, `! also hides the failure of an earlier stage, so write: ! grep x <<<"$(command)"`)
		}
		at.unchecked = true
	}
	for _, redirect := range stmt.Redirs {
		r.words(redirect, at)
	}
	if substitution := soleSubstitution(stmt.Cmd); substitution != nil {
		at.decides = true
		r.list(substitution.Stmts, at)
	} else if stmt.Cmd != nil {
		r.command(stmt.Cmd, at)
	}
}

func (r *scriptReview) command(cmd syntax.Command, at position) {
	test := position{decides: true, unchecked: true, condition: true}
	own := at // for a process or a function, whose last status is its own
	own.decides = true
	repeated := at // the status of all rounds but the last is dropped
	repeated.decides = false

	switch cmd := cmd.(type) {
	case *syntax.BinaryCmd:
		r.binary(cmd, at)
	case *syntax.Block:
		r.list(cmd.Stmts, at)
	case *syntax.Subshell:
		r.list(cmd.Stmts, own)
	case *syntax.FuncDecl:
		r.statement(cmd.Body, own)
	case *syntax.TimeClause:
		if cmd.Stmt != nil {
			r.statement(cmd.Stmt, at)
		}
	case *syntax.IfClause:
		for clause := cmd; clause != nil; clause = clause.Else {
			r.list(clause.Cond, test)
			r.list(clause.Then, at)
		}
	case *syntax.WhileClause:
		r.list(cmd.Cond, test)
		r.list(cmd.Do, repeated)
	case *syntax.ForClause:
		r.words(cmd.Loop, at)
		r.list(cmd.Do, repeated)
	case *syntax.CaseClause:
		r.words(cmd.Word, at)
		for _, item := range cmd.Items {
			r.list(item.Stmts, at)
		}
	default:
		r.words(cmd, at)
	}
}

func (r *scriptReview) binary(cmd *syntax.BinaryCmd, at position) {
	left, right := at, at
	left.decides = true
	if isPipeline(cmd) {
		right.decides = true
	} else {
		left.unchecked = true
	}
	if cmd.Op == syntax.AndStmt && !at.decides && !isJump(cmd.Y.Cmd) {
		r.refuse(cmd, `write ";" for "&&"`)
	}
	r.statement(cmd.X, left)
	r.statement(cmd.Y, right)
}

// words reviews the substitutions in the words beneath node.
func (r *scriptReview) words(node syntax.Node, at position) {
	at.decides = true
	syntax.Walk(node, func(node syntax.Node) bool {
		var stmts []*syntax.Stmt
		switch node := node.(type) {
		case *syntax.CmdSubst:
			stmts = node.Stmts
		case *syntax.ProcSubst:
			stmts = node.Stmts
		default:
			return true
		}
		r.list(stmts, at)
		switch {
		case at.condition || len(stmts) == 0:
		case stmts[0].Cmd == nil || strings.HasPrefix(r.text(node), "`"):
			r.refuse(node, "write $(command), with cat for a file")
		default:
			r.substitutions = append(r.substitutions, node.Pos().Offset()+uint(len("$(")))
		}
		return false
	})
}

func isPipeline(cmd syntax.Command) bool {
	binary, ok := cmd.(*syntax.BinaryCmd)
	return ok && (binary.Op == syntax.Pipe || binary.Op == syntax.PipeAll)
}

// isJump reports whether cmd leaves the script, a function or a round. What stands before "&& return" is a condition.
func isJump(cmd syntax.Command) bool {
	call, ok := cmd.(*syntax.CallExpr)
	return ok && len(call.Args) > 0 && slices.Contains([]string{"exit", "return", "break", "continue"}, call.Args[0].Lit())
}

// soleSubstitution returns the substitution of "name=$(...)", whose status bash does keep, and otherwise nil.
func soleSubstitution(cmd syntax.Command) *syntax.CmdSubst {
	call, ok := cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) > 0 || len(call.Assigns) != 1 {
		return nil
	}
	value := call.Assigns[0].Value
	if value == nil || len(value.Parts) != 1 {
		return nil
	}
	substitution, _ := value.Parts[0].(*syntax.CmdSubst)
	return substitution
}
