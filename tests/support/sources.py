import __future__

import ast
import re


def functions(path, pattern, **names):
    """Some functions of a module whose imports need torch. `names` stands in for those."""
    module = ast.parse(path.read_text())
    module.body = [node for node in module.body if re.fullmatch(pattern, getattr(node, "name", ""))]
    exec(compile(module, path, "exec", __future__.annotations.compiler_flag), names)
    return names
