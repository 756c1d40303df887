package surface_test

import (
	"cmp"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/packerpluginprebake/packer-plugin-prebake/"

var publicPackages = []string{"builder", "builder/spec", "packer/provisioner", "packer/datasource"}

// loadPublicPackages returns the packages as the compiler sees them.
func loadPublicPackages(t *testing.T) []*types.Package {
	list := exec.Command("go", "list", "-trimpath", "-export", "-deps", "-f={{.ImportPath}} {{.Export}}")
	for _, name := range publicPackages {
		list.Args = append(list.Args, module+name)
	}
	list.Env = append(os.Environ(), "CGO_ENABLED=0")
	list.Stderr = os.Stderr
	out, err := list.Output()
	check(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}

	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var packages []*types.Package
	for _, name := range publicPackages {
		pkg, err := compiled.Import(module + name)
		check(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func (s *surface) addGoAPI(t *testing.T) {
	var objects []types.Object
	for _, pkg := range loadPublicPackages(t) {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				objects = append(objects, pkg.Scope().Lookup(name))
			}
		}
	}
	names := publicNames(objects)
	for _, object := range objects {
		name := object.Pkg().Name() + "." + object.Name()
		switch object := object.(type) {
		case *types.Const:
			s.add("go "+name, "const "+names.of(object.Type())+" = "+object.Val().ExactString())
		case *types.Var:
			s.add("go "+name, "var "+names.of(object.Type()))
		case *types.Func:
			s.add("go "+name, names.of(object.Type()))
		case *types.TypeName:
			s.addType(name, object.Type(), names)
		}
	}
}

func (s *surface) addType(name string, typ types.Type, names typeNames) {
	if types.Comparable(typ) {
		s.add("go "+name, "comparable")
	}
	for receiver, of := range map[string]types.Type{name: typ, "(*" + name + ")": types.NewPointer(typ)} {
		for method := range types.NewMethodSet(of).Methods() {
			if method.Obj().Exported() {
				s.add("go "+receiver+"."+method.Obj().Name(), names.of(method.Type()))
			}
		}
	}
	fields, isStruct := typ.Underlying().(*types.Struct)
	if !isStruct {
		s.add("go "+name, "type "+names.of(typ.Underlying()))
		return
	}
	s.add("go "+name, "struct")
	for field := range fields.Fields() {
		if field.Embedded() {
			s.add("go "+name+"."+field.Name(), "embedded")
		}
		if field.Exported() {
			s.add("go "+name+"."+field.Name(), names.of(field.Type()))
		}
	}
	s.addJSONKeys(name, fields, names)
}

func (s *surface) addJSONKeys(name string, fields *types.Struct, names typeNames) {
	for i := range fields.NumFields() {
		key, options, _ := strings.Cut(reflect.StructTag(fields.Tag(i)).Get("json"), ",")
		if key == "" || key == "-" {
			continue
		}
		s.add("json "+name+" "+key, names.of(fields.Field(i).Type()))
		if !strings.Contains(options, "omit") {
			s.add("json "+name+" "+key, "always there")
		}
	}
}

// typeNames gives the public name of each internal type that has an alias, as a type may move behind one.
type typeNames map[string]string

func publicNames(objects []types.Object) typeNames {
	names := typeNames{"any": "interface{}"}
	for _, object := range objects {
		alias, ok := object.(*types.TypeName)
		if !ok || !alias.IsAlias() {
			continue
		}
		named, ok := types.Unalias(alias.Type()).(*types.Named)
		if ok && named.Obj().Pkg() != nil && !slices.Contains(publicPackages, shortPath(named.Obj().Pkg())) {
			names[types.TypeString(named, shortPath)] = types.TypeString(alias.Type(), shortPath)
		}
	}
	return names
}

var qualifiedName = regexp.MustCompile(`\w[\w./-]*`)

// of writes a type without the names of its parameters, which callers cannot depend on.
func (n typeNames) of(typ types.Type) string {
	if f, ok := typ.(*types.Signature); ok {
		typ = types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
	}
	return qualifiedName.ReplaceAllStringFunc(types.TypeString(typ, shortPath), func(name string) string { return cmp.Or(n[name], name) })
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range tuple.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(variables...)
}

func shortPath(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), module) }
