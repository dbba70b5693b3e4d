"""Reads the names and parameters out of one declaration, with tree-sitter."""

from typing import NamedTuple

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

_PARSER = Parser(Language(tree_sitter_cuda.language()))
_MAX_BYTES = 1 << 14  # the parser's error recovery is slow on long texts
_CLASSES = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")
_IDENTIFIERS = ("identifier", "field_identifier", "type_identifier", "namespace_identifier", "primitive_type")
_TEMPLATES = ("template_function", "template_method", "template_type")
_DECLARATIONS = ("declaration", "field_declaration", "function_definition", "type_definition", "template_instantiation")
_NAMED = ("alias_declaration", "namespace_alias_definition", "concept_definition")
_WRAPPERS = ("linkage_specification", "friend_declaration")

OPERATOR, DESTRUCTOR = "operator", "~"


class Declarator(NamedTuple):
    name: str  # without qualifiers or template arguments; "" where there is none
    parameters: tuple[str, ...] | None = None  # for a function: the declared names, or "" for each that has none
    qualified: bool = False
    specialised: bool = False


class Syntax(NamedTuple):
    declarators: tuple[Declarator, ...] = ()  # of variables and functions
    types: tuple[Declarator, ...] = ()  # all other names that it declares


def parse(text: str, *, member: bool = False) -> Syntax | None:
    """None unless `text` is one well-formed declaration, whose template parameters have been taken off."""
    if len(text) > _MAX_BYTES:
        return None
    root = _PARSER.parse((f"struct S {{ {text} }};" if member else text).encode("ascii", "replace")).root_node
    if root.has_error or not root.named_children:
        return None
    node = root.named_children[0]
    if member:
        body = node.child_by_field_name("body")
        if body is None or not body.named_children:
            return None
        node = body.named_children[0]
    while node.type in _WRAPPERS and node.named_children:
        node = node.named_children[-1]
    return _read(node)


def _read(node: Node) -> Syntax | None:
    if node.type in _CLASSES:
        return Syntax(types=_class_name(node))
    if node.type in _NAMED:
        return Syntax(types=(_declarator(node.child_by_field_name("name")),))
    if node.type == "using_declaration":
        directive = any(child.type in ("namespace", "enum") for child in node.children)
        return Syntax(types=() if directive else (_declarator(node.named_children[-1]),))
    if node.type not in _DECLARATIONS:
        return Syntax() if node.type == "static_assert_declaration" else None
    specifier = node.child_by_field_name("type")
    defined = specifier is not None and specifier.type in _CLASSES and specifier.child_by_field_name("body")
    classes = _class_name(specifier) if specifier is not None and defined else ()
    declarators = tuple(map(_declarator, node.children_by_field_name("declarator")))
    return Syntax(types=classes + declarators) if node.type == "type_definition" else Syntax(declarators, classes)


def _class_name(node: Node) -> tuple[Declarator, ...]:
    name = node.child_by_field_name("name")
    return (_declarator(name),) if name else ()


def _declarator(node: Node | None) -> Declarator:
    """Walks in to the name. It is a function's if a parameter list is the last thing on the way."""
    found = Declarator("")
    while node is not None:
        kind = node.type
        if kind in _IDENTIFIERS:
            return found._replace(name=(node.text or b"").decode())
        if kind == "destructor_name":
            return found._replace(name=DESTRUCTOR)
        if kind in ("operator_name", "operator_cast"):
            return found._replace(name=OPERATOR, parameters=found.parameters or ())
        if kind == "qualified_identifier" or kind in _TEMPLATES:
            found = found._replace(specialised=True) if kind in _TEMPLATES else found._replace(qualified=True)
            node = node.child_by_field_name("name")
            continue
        if kind == "function_declarator":
            found = found._replace(parameters=_parameters(node.child_by_field_name("parameters")))
        elif kind not in ("init_declarator", "parenthesized_declarator"):
            found = found._replace(parameters=None)
        inner = node.child_by_field_name("declarator")
        if inner is None and kind in ("reference_declarator", "parenthesized_declarator") and node.named_children:
            inner = node.named_children[-1]
        node = inner
    return found


def _parameters(node: Node | None) -> tuple[str, ...]:
    children = node.named_children if node else []
    if len(children) == 1 and children[0].text == b"void":
        return ()
    return tuple(_declarator(child.child_by_field_name("declarator")).name for child in children)
