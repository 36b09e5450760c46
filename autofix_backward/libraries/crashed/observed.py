"""State that a watched run found inside a model which the analysis cannot read."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.facts.containers import Object, Seq
from autofix_backward.facts.graph import LAYER, Tensor, Unknown
from autofix_backward.facts.observations import Carrier, Crash
from autofix_backward.facts.values import Call, Const, Value
from autofix_backward.interpreter import access
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries import unread
from autofix_backward.libraries.torch import module_tree, tensors
from autofix_backward.libraries.torch.nodes import derive


def invoke(m: Machine, callee: Unknown, call: Call, crash: Crash) -> Value:
    """Each call of the object reads that state, and replaces it."""
    site = call.site
    carriers = [each for each in (crash.carrier, *crash.other_carriers) if each]
    if not (isinstance(site, ast.expr) and (held := list(_held(m, callee, carriers, site)))):
        return unread.invoke(m, callee, call)
    callee.is_model = True
    states = [m.attribute(holder, each.attributes[-1], site) for holder, each in held]
    operands = tensors.operands_of([*call.values, *states])
    value = m.unknown()
    value.node = derive(m, site, LAYER, operands, True, module_tree.leaves_of(m, callee))
    for holder, carrier in held:
        parts: list[Value] = [Tensor(value.node) for _ in range(carrier.width or 1)]
        state = Seq("tuple", parts) if carrier.width else parts[0]
        access.set_attribute(m, holder, carrier.attributes[-1], state, site)
    return value


def _held(
    m: Machine, callee: Unknown, carriers: list[Carrier], site: ast.expr
) -> Iterator[tuple[Value, Carrier]]:
    for carrier in carriers:
        if carrier.container or not carrier.attributes or carrier.attributes[-1][0] == "[":
            continue
        for frame in dict.fromkeys(execution.frame for execution in m.execution.outwards()):
            root = frame.scope.variables.get(carrier.variable)
            if root is not None and frame.module.source.path == carrier.frame.path:
                path = [root]
                for step in carrier.attributes[:-1]:
                    path.append(_follow(m, path[-1], step, site))
                if callee in path and isinstance(path[-1], (Unknown, Object)):
                    yield path[-1], carrier
                    break


def _follow(m: Machine, owner: Value, step: str, site: ast.expr) -> Value:
    if step[0] == "[":
        return access.item(m, owner, Const(ast.literal_eval(step[1:-1])), site)
    return m.attribute(owner, step, site)
